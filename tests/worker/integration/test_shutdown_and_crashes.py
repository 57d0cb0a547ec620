import os
import signal

import pytest

from celery_wire import WorkerLostError
from tests.support.waiting import TIMEOUT


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_to_the_group_lets_tasks_finish(broker_url, redis_url, project, journal, number):
    app = project.app(broker_url, redis_url)
    worker = project.worker(app)
    running = app.send_task("hold", ["running"])
    waiting = app.send_task("record", ["waiting"])
    journal.wait_for("running")
    worker.wait_for_log(f"{waiting.id}] received")
    worker.signal_group(number)
    worker.wait_for_log("Warm shutdown")
    journal.release("running")
    assert worker.wait() == 0
    assert (running.state, waiting.state) == ("SUCCESS", "PENDING")
    project.worker(app)
    assert waiting.get(timeout=TIMEOUT) == "waiting"
    assert len(journal.runs("running")) == 1


def test_a_cold_shutdown_hands_the_task_back(broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url)
    worker = project.worker(app)
    result = app.send_task("hold", ["a"])
    journal.wait_for("a")
    worker.signal_group(signal.SIGQUIT)
    assert worker.wait() == 0
    journal.release("a")
    project.worker(app)
    assert result.get(timeout=TIMEOUT) == "a"
    assert len(journal.runs("a")) == 2


def test_a_task_whose_process_is_killed_runs_again_up_to_a_limit(broker_url, project, journal):
    app = project.app(broker_url, "rpc://", task_max_attempts=2)
    project.worker(app)
    lucky = app.send_task("hold", ["lucky"])
    os.kill(journal.wait_for("lucky")["pid"], signal.SIGKILL)
    journal.wait_for("lucky", 2)
    journal.release("lucky")
    assert lucky.get(timeout=TIMEOUT) == "lucky"

    doomed = app.send_task("hold", ["doomed"])
    for attempt in (1, 2):
        os.kill(journal.wait_for("doomed", attempt)["pid"], signal.SIGKILL)
    with pytest.raises(WorkerLostError, match="killed by signal 9"):
        doomed.get(timeout=TIMEOUT)
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
