import asyncio

import pytest

from celery_wire import (
    App,
    ChordError,
    ConfigurationError,
    EncodeError,
    NotRegistered,
    Reject,
    chord,
    group,
)
from celery_wire.testing import in_process

app = App("in_process")
errors = []


@app.task
def add(x, y):
    return x + y


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def note(request, error, traceback):
    errors.append(type(error))


@app.task(bind=True)
def shy(self):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not yet", requeue=True)
    return "back"


@app.task(bind=True, autoretry_for=[KeyError])
def flaky(self):
    return {2: "third"}[self.request.retries]


@app.task(bind=True)
def handing_over(self, x):
    raise self.replace(group(add.s(x, 1), add.s(x, 2)) | total.s())


@app.task
async def later(x):
    await asyncio.sleep(0)
    return (await add.adelay(x, 1)).id


@pytest.fixture
def worker():
    with in_process(app) as worker:
        yield worker


@pytest.mark.parametrize(
    ("workflow", "value"),
    [
        (add.s(1, 2) | add.s(3), 6),
        (chord([add.s(1, 1), add.s(1, 2) | add.s(3)], total.s()), 8),
        (chord([], total.s()), 0),
        (add.s(1, 1) | group(add.s(1), add.s(2)) | total.s(), 7),
        (handing_over.s(1) | add.s(10), 15),
        (flaky.s(), "third"),
        (shy.s(), "back"),
    ],
)
def test_workflows_and_retries_run_to_their_end(worker, workflow, value):
    assert workflow.delay().get() == value


def test_failures_are_those_of_production(worker):
    with pytest.raises(TypeError):
        add.apply_async((1, "2"), link_error=note.s()).get()
    assert errors == [TypeError]
    with pytest.raises(ChordError):
        chord([add.s(1, "2")], total.s()).delay().get()
    with pytest.raises(EncodeError):
        add.delay(object(), 1)
    with pytest.raises(NotRegistered):
        app.send_task("absent").get()
    with pytest.raises(ConfigurationError, match="needs a real broker"):
        app.control.purge()


def test_tasks_can_be_sent_from_many_coroutines(worker):
    async def one(x):
        return await add.AsyncResult(await (await later.adelay(x)).aget(60)).aget(60)

    async def main():
        return await asyncio.gather(*map(one, range(20)))

    assert asyncio.run(main()) == list(range(1, 21))
    assert add.delay(1, 1).state == "SUCCESS"


def test_waiting_for_what_nobody_will_run_fails_at_once():
    with in_process(app, eager=False):
        for result in (add.delay(1, 1), group(add.s(1, 1)).delay()):
            with pytest.raises(TimeoutError):
                result.get()


def test_a_hook_that_would_never_be_awaited_is_refused():
    async def connect(): ...

    with pytest.raises(ConfigurationError, match="connect cannot be `async def`"):
        App().before_send(connect)
