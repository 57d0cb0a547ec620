import socket
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from uuid import UUID

import pytest

from celery_wire import EncodeError, Exchange, Queue, SendRefused
from tests.support.project import CELERY, OURS
from tests.support.tasks import OutOfStock
from tests.support.waiting import TIMEOUT

EXAMPLE = """
from celery_wire import App
app = App("proj", broker="{url}", backend="{url}")

@app.task(name="proj.add", bind=True)
def add(self, x, y):
    if not self.request.retries:
        raise self.retry(countdown=1)
    return x + y
"""


def test_the_first_example(redis_url, project):
    add = project.load("proj", EXAMPLE.format(url=redis_url))["add"]
    command = "celery-wire -A proj worker -c 2 -n w1@%h -Q celery,b -l info"
    worker = project.start(*command.split())
    worker.wait_for_log(f"w1@{socket.gethostname()} ready.")
    result = add.delay(2, 3)
    assert result.get(timeout=TIMEOUT) == 5
    assert add.app.AsyncResult(result.id).state == "SUCCESS"
    assert add.apply_async((2,), {"y": 4}, queue="b", priority=3).get(timeout=TIMEOUT) == 6
    assert worker.stop() == 0


@pytest.mark.parametrize(("client", "worker"), [(CELERY, OURS), (OURS, CELERY)])
def test_either_library_calls_the_other(broker_url, backend_url, project, client, worker):
    project.worker(project.app(broker_url, backend_url, library=worker))
    tasks = project.app(broker_url, backend_url, library=client).tasks
    value = ["é☃", 2**70, None, datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.10"), UUID(int=7)]
    assert tasks["echo"].delay(value).get(timeout=TIMEOUT) == value
    assert tasks["retry_once"].delay().get(timeout=TIMEOUT) == 1
    failure = tasks["fail"].delay("pears", 3)
    with pytest.raises(OutOfStock) as raised:
        failure.get(timeout=TIMEOUT)
    assert raised.value.args == ("pears", 3)
    assert failure.state == "FAILURE"
    assert "raise OutOfStock" in failure.traceback


def test_automatic_retries_back_off_and_run_out(broker_url, redis_url, project, journal):
    source = """
        @app.task(name="flaky", bind=True, autoretry_for=(OSError,), max_retries=3,
                  dont_autoretry_for=(PermissionError,),
                  retry_backoff=0.1, retry_backoff_max=0.3, retry_jitter=False)
        def flaky(self, token, number):
            journal.record(token, eta=self.request.eta and self.request.eta.timestamp())
            raise OSError(number, token)
    """
    app = project.app(broker_url, redis_url, source)
    project.worker(app)
    with pytest.raises(FileNotFoundError):
        app.send_task("flaky", ["retried", 2]).get(timeout=TIMEOUT)
    for pause, (last, run) in zip([0.1, 0.2, 0.3], pairwise(journal.runs("retried")), strict=True):
        assert last["time"] + pause <= run["eta"] <= run["time"]
    with pytest.raises(PermissionError):
        app.send_task("flaky", ["exempt", 1]).get(timeout=TIMEOUT)
    assert len(journal.runs("exempt")) == 1


def test_routes_choose_the_worker(broker_url, project, journal):
    queues = [Queue("europe", Exchange("news", "topic"), "eu.#"), Queue("slow", type="quorum")]
    app = project.app(broker_url, task_queues=queues, task_routes={"rec*": "slow"})
    for queue in queues:
        project.worker(app, "-Q", queue.name, "-n", f"{queue.name}@test")
    record = app.tasks["record"]
    record.delay("routed")
    record.apply_async(["named"], queue="europe")
    record.apply_async(["topic"], exchange="news", routing_key="eu.fr.paris")
    workers = [journal.wait_for(token)["worker"] for token in ("routed", "named", "topic")]
    assert workers == ["slow@test", "europe@test", "europe@test"]
    with pytest.raises(SendRefused, match=r"no queue is bound to exchange 'news' by key 'us\.ny'"):
        record.apply_async(["lost"], exchange="news", routing_key="us.ny")


def test_tasks_that_misbehave_fail_alone(broker_url, project):
    source = """
        import sys

        @app.task(name="opaque")
        def opaque():
            return object()

        @app.task(name="quits")
        def quits():
            sys.exit(3)

        @app.task(name="mute")
        def mute():
            sys.stdout.close()
            return "done"
    """
    app = project.app(broker_url, "rpc://", source)
    project.worker(app)
    with pytest.raises(EncodeError, match="the value that opaque returned"):
        app.send_task("opaque").get(timeout=TIMEOUT)
    assert "SystemExit" in str(app.send_task("quits").get(timeout=TIMEOUT, propagate=False))
    assert app.send_task("mute").get(timeout=TIMEOUT) == "done"
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
