"""What an app can change through Celery's consumer while its worker runs."""

from tests.support.celery_apps import ask, get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

COMMANDS = """
from celery import bootsteps, signals
from celery.worker.control import control_command

signals.task_received.connect(lambda request, **_: journal.record(request.name), weak=False)

def register(name):
    @app.task(name=name, lazy=False)
    def late():
        return name

class Plugins(bootsteps.StartStopStep):
    def start(self, worker):
        register("from_step")

app.steps["worker"].add(Plugins)

@control_command()
def add_task(panel):
    register("from_command")
    panel.consumer.update_strategies()
    return "added"

@control_command()
def change_prefetch(panel, method, n):
    qos = panel.consumer.qos
    before = qos.value
    setattr(qos, method, n) if method == "value" else getattr(qos, method)(n)
    return [before, qos.value]

@control_command()
def pool_class(panel):
    pool = panel.consumer.pool
    return [type(pool).__module__, isinstance(pool, panel.consumer.controller.pool_cls)]
"""


@on_both_workers
def test_late_tasks_and_the_prefetch_count(program, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(COMMANDS), CELERY, task_acks_late=True)
    start_worker(project, program, app, "-P", "threads")
    assert ask(app, "pool_class") == ["celery.concurrency.thread", True]
    assert ask(app, "add_task") == "added"
    for name in ("from_step", "from_command"):
        assert (get(app.send_task(name)), len(journal.runs(name))) == (name, 1)

    assert ask(app, "change_prefetch", method="increment_eventually", n=3) == [4, 7]
    assert ask(app, "change_prefetch", method="decrement_eventually", n=9) == [7, 1]
    assert ask(app, "change_prefetch", method="value", n=6) == [1, 6]
    for _ in range(9):
        app.send_task("hold", ["held"])
    journal.wait_for("held")
    wait_until(lambda: len(ask(app, "reserved")) == 5)
    assert (ask(app, "stats")["prefetch_count"], len(journal.runs("hold"))) == (6, 6)


def test_a_late_task_outlasts_pool_restart(redis_url, project):
    source = only_in_worker(COMMANDS)
    app = project.app(redis_url, redis_url, source, CELERY, worker_pool_restarts=True)
    start_worker(project, OURS, app, "-P", "solo")
    assert ask(app, "add_task") == "added"
    old = ask(app, "stats")["pool"]["processes"]
    assert "ok" in ask(app, "pool_restart")
    assert get(app.send_task("from_command")) == "from_command"
    assert ask(app, "stats")["pool"]["processes"] == old
    assert get(app.send_task("from_step")) == "from_step"


def test_a_prefork_pool_refuses_a_late_task(redis_url, project):
    app = project.app(redis_url, redis_url, only_in_worker(COMMANDS), CELERY)
    start_worker(project, OURS, app)
    assert "with the command pool_restart" in ask(app, "add_task")["error"]
