"""Whatever is over a limit raises where it is written, or fails. No caller is left waiting."""

import celery
import pytest

from celery_wire import ChordError, EncodeError, GroupResult, SendRefused, chain, chord
from tests.support.commands import listed
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import NODE, ending_of, ready_worker

LIMIT = 100_000
# Over RabbitMQ's default `max_message_size`, and within our own default limit.
OVER_RABBITMQS = 17 * 2**20

SOURCE = """
@app.task(name="make")
def make(size):
    return "x" * size

@app.task(name="explode")
def explode(size):
    raise KeyError("x" * size)

@app.task(name="grow", bind=True)
def grow(self, size):
    raise self.retry(args=["x" * size], countdown=0)

@app.task(name="report", bind=True)
def report(self, size):
    self.update_state(meta="x" * size)
"""
COMMAND = """
@app.inspect_command
def ramble(worker, size: int):
    return "x" * size
"""


@pytest.mark.parametrize(
    ("broker_url", "backend_url"), [("redis_url", "store"), ("amqp_url", "rpc")], indirect=True
)
def test_our_own_limit(broker_url, backend_url, project):
    app = project.app(broker_url, backend_url, SOURCE + COMMAND, max_body_size=LIMIT)
    ready_worker(project, app)
    make, echo = app.tasks["make"], app.tasks["echo"]
    for send in (
        lambda: echo.delay("x" * LIMIT),
        lambda: echo.delay_many([[1], ["x" * LIMIT]], queue="other"),
        lambda: chain(make.s(1), echo.si("x" * LIMIT)).delay(),
        lambda: app.events.send("my-type", text="x" * LIMIT),
    ):
        with pytest.raises(EncodeError, match="over the limit of 100,000"):
            send()
    assert app.broker.admin.counts("other").ready == 0
    assert ending_of(make.delay(LIMIT - 1000)) == "x" * (LIMIT - 1000)
    for name in ("make", "grow", "report"):
        assert ending_of(app.send_task(name, [LIMIT])) == "EncodeError"
    assert ending_of(app.send_task("explode", [LIMIT])) == "KeyError"
    next_step = chain(make.s(LIMIT - 1000), echo.s("x" * 2000)).delay()
    assert ending_of(next_step) == "EncodeError"
    if app.backend.chords:
        with pytest.raises(ChordError, match="over the limit"):
            chord([make.s(LIMIT // 2)] * 2, echo.s()).delay().get(timeout=TIMEOUT)
        with pytest.raises(EncodeError, match="the group would take"):
            GroupResult(app, "g", [app.AsyncResult("x" * 1000)] * 100).save()
    answer = app.control.inspect(NODE, timeout=TIMEOUT).request("ramble", size=LIMIT)
    assert "over the limit" in answer[NODE]["error"]


def test_rabbitmqs_limit(amqp_url, redis_url, project):
    app = project.app(amqp_url, redis_url, SOURCE)
    replying = project.app(amqp_url, "rpc://", SOURCE, task_default_queue="replying")
    for each in (app, replying):
        project.worker(each)
    make, echo = app.tasks["make"], app.tasks["echo"]
    with pytest.raises(SendRefused, match="larger than"):
        echo.delay("x" * OVER_RABBITMQS)
    pending = [
        (replying.send_task("make", [OVER_RABBITMQS]), "SendRefused"),
        (app.send_task("grow", [OVER_RABBITMQS]), "SendRefused"),
        (chain(make.s(OVER_RABBITMQS), echo.s()).delay(), "SendRefused"),
        (chord([make.s(OVER_RABBITMQS)], echo.s()).delay(), "ChordError"),
    ]
    assert [ending_of(result) for result, _ in pending] == [ending for _, ending in pending]
    assert ending_of(echo.delay(1)) == ending_of(replying.send_task("echo", [1])) == 1


def test_beat_does_not_start_with_an_entry_over_the_limit(redis_url, project):
    schedule = {"bulky": {"task": "echo", "args": ["x" * 2000], "schedule": 1}}
    app = project.app(redis_url, max_body_size=1000, beat_schedule=schedule)
    status, output = project.run(OURS, "-A", app.main, "beat")
    assert (status, "'bulky'" in output, "over the limit" in output) == (1, True, True)


@pytest.mark.parametrize(
    ("broker_url", "library"),
    [("redis_url", OURS), ("redis_url", CELERY), ("amqp_url", OURS)],
    indirect=["broker_url"],
)
def test_what_celery_sends_over_the_limit_fails(
    broker_url, redis_url, project, monkeypatch, library
):
    theirs = project.app(broker_url, redis_url, library=CELERY)
    old = project.app(broker_url, redis_url, library=CELERY, task_protocol=1)
    reader = project.app(broker_url, redis_url)
    monkeypatch.setenv("CELERY_WIRE_MAX_BODY_SIZE", str(LIMIT))
    ready_worker(project, theirs if library == CELERY else reader)
    # On Redis, the second is too large even for the envelope to be read.
    for text in ("x" * LIMIT, "x" * 3_000_000):
        echo = theirs.signature("echo", [text])
        for sent, ending in [
            (theirs.send_task("echo", [text]), "DecodeError"),
            (old.send_task("echo", [text]), "DecodeError"),
            (old.send_task("echo", [text], compression="zlib"), "DecodeError"),
            ((echo.clone() | theirs.signature("echo")).delay(), "DecodeError"),
            (celery.chord([echo.clone()], theirs.signature("echo"), app=theirs)(), "ChordError"),
        ]:
            assert ending_of(reader.AsyncResult(sent.id)) == ending
    wait_until(lambda: len(listed(broker_url)) == 10)
