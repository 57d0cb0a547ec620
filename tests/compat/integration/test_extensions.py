"""Signals, bootsteps, Request classes and commands do under our worker as under Celery's."""

import pytest
from kombu import Queue

from tests.support.celery_apps import NODE, ask, get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

EXTENSIONS = """
import time
import billiard
from celery import bootsteps, signals
from celery.concurrency import prefork
from celery.worker import state
from celery.worker.control import control_command, inspect_command
from celery.worker.request import Request
from kombu import Consumer, Queue

def on(signal):
    def connect(describe):
        note = lambda **given: journal.record(signal.name, facts=describe(**given))
        signal.connect(note, weak=False)
    return connect

on(signals.worker_init)(lambda sender, **_: [sender.hostname, sender.concurrency])
on(signals.worker_before_create_process)(lambda **_: None)
on(signals.heartbeat_sent)(lambda sender, **_: sender.interval)
on(signals.task_received)(lambda request, **_: [request.hostname, request.name, request.args])
on(signals.task_unknown)(lambda name, message, **_: [name, message.headers["task"]])
on(signals.task_rejected)(lambda message, **_: message.headers["eta"])
on(signals.worker_shutting_down)(lambda sender, sig, how, **_: [sender, sig, how])
on(signals.worker_shutdown)(lambda sender, **_: sender.hostname)

def wrap(name):  # As a monitoring agent does.
    plain = getattr(prefork, name)
    setattr(prefork, name, lambda *given: (journal.record(name), plain(*given)))

wrap("process_initializer"), wrap("process_destructor")

@signals.celeryd_after_setup.connect
def add_a_queue(instance, **_):
    instance.app.amqp.queues.select_add("from_setup")

@on(signals.worker_ready)
def ready(sender, **_):
    queues = sorted(queue.name for queue in sender.task_consumer.queues)
    sender.add_task_queue("from_ready")
    return [sender.hostname, sender.controller.concurrency, sender.pool.limit, queues]

class Timed(bootsteps.StartStopStep):
    requires = {"celery.worker.components:Timer"}

    def start(self, worker):
        worker.timer.call_repeatedly(0.05, journal.record, ["timer"])

    def stop(self, worker):
        journal.record("step_stopped")

    def info(self, worker):
        return {"timed": True}

class Listening(bootsteps.ConsumerStep):
    def get_consumers(self, channel):
        return [Consumer(channel, [Queue("plain")], callbacks=[self.on_message])]

    def on_message(self, body, message):
        journal.record("plain", body=body)
        message.ack()

app.steps["worker"].add(Timed)
app.steps["consumer"].add(Listening)

@inspect_command(args=[("item", str)])
def stock(panel, item):
    return [item, panel.hostname, [each.name for each in state.active_requests]]

@control_command()
def broken(panel):
    raise KeyError("no")

class Watchful(Request):
    def on_accepted(self, pid, time_accepted):
        super().on_accepted(pid, time_accepted)
        journal.record(self.id, step="accepted", in_pid=self.worker_pid)

    def on_timeout(self, soft, timeout):
        super().on_timeout(soft, timeout)
        journal.record(self.id, step=f"timeout {soft}")

    def on_failure(self, exc_info, send_failed_event=True, return_ok=False):
        journal.record(self.id, step=f"failure {exc_info.type.__name__}")
        return super().on_failure(exc_info, send_failed_event, return_ok)

@app.task(name="watched", Request=Watchful)
def watched(seconds):
    time.sleep(seconds)

@app.task(name="describe", bind=True)
def describe(self):
    request = self.request
    return [billiard.current_process().index, request.properties["app_id"], request.headers]
"""
STOP_SIGNALS = {
    "worker_shutting_down": [NODE, "SIGTERM", "Warm"],
    "worker_shutdown": NODE,
}


def facts(journal, name):
    return [run["facts"] for run in journal.runs(name)]


@on_both_workers
def test_every_extension_point(program, redis_url, project, journal):
    settings = {"shop_currency": "EUR", "shop_api_key": "hush"}
    app = project.app(redis_url, redis_url, only_in_worker(EXTENSIONS), CELERY, **settings)
    worker = start_worker(project, program, app, "--heartbeat-interval", "1")

    described = app.send_task("describe", app_id="till", headers={"tenant": "a"})
    assert get(described) == [0, "till", {"tenant": "a"}]
    for queue in ("from_setup", "from_ready"):
        assert get(app.send_task("echo", [queue], queue=queue)) == queue
    app.send_task("unknown")
    app.send_task("echo", [0], headers={"eta": "soon"}, eta="soon")
    with app.producer_or_acquire() as producer:
        producer.publish("hello", routing_key="plain", declare=[Queue("plain")])
    assert journal.wait_for("plain")["body"] == "hello"

    failed = app.send_task("watched", ["no number"])
    slow = app.send_task("watched", [60], time_limit=0.5)
    journal.wait_for(slow.id, 3)
    assert [run["step"] for run in journal.runs(failed.id)] == ["accepted", "failure TypeError"]
    assert [run["step"] for run in journal.runs(slow.id)] == [
        "accepted",
        "failure TimeLimitExceeded",
        "timeout False",
    ]

    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    wait_until(lambda: ask(app, "stock", item="pears") == ["pears", NODE, ["hold"]])
    assert ask(app, "broken") == {"error": "KeyError('no')"}
    assert ask(app, "stats")["timed"] is True
    assert [each["id"] for each in ask(app, "dump_active")] == [held.id]
    conf = ask(app, "conf")
    assert (conf["shop_currency"], conf["shop_api_key"]) == ("EUR", "********")
    journal.release("held")
    for token in ("timer", "heartbeat_sent", "worker_before_create_process"):
        journal.wait_for(token)

    assert worker.stop() == 0
    assert facts(journal, "worker_init") == [[NODE, 1]]
    assert facts(journal, "worker_ready") == [[NODE, 1, 1, ["celery", "from_setup"]]]
    assert facts(journal, "heartbeat_sent")[0] == 1
    assert [NODE, "echo", ["from_ready"]] in facts(journal, "task_received")
    assert facts(journal, "task_unknown") == [["unknown", "unknown"]]
    assert facts(journal, "task_rejected") == ["soon"]
    assert {name: facts(journal, name)[0] for name in STOP_SIGNALS} == STOP_SIGNALS
    assert len(journal.runs("step_stopped")) == 1
    last_pid = journal.wait_for("held")["pid"]
    for name in ("process_initializer", "process_destructor"):
        assert last_pid in [run["pid"] for run in journal.runs(name)]
    assert "differs from Celery" not in worker.log


SHARED_MEMORY = """
from celery import signals
from celery.worker.control import inspect_command
seen = []

for signal in (signals.worker_ready, signals.task_received, signals.task_prerun):
    signal.connect(lambda signal, **_: seen.append(signal.name), weak=False)
signals.worker_shutdown.connect(lambda **_: journal.record("seen", seen=seen), weak=False)

@app.task(name="stop")
def stop():
    import atexit, os, signal, time
    atexit.register(journal.record, "atexit")
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)

@inspect_command()
def so_far(panel):
    return seen
"""


@pytest.mark.parametrize("pool", ["threads", "solo", "gevent"])
def test_handlers_share_memory_with_tasks(pool, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(SHARED_MEMORY), CELERY)
    worker = start_worker(project, OURS, app, "-P", pool)
    assert get(app.send_task("echo", [1])) == 1
    expected = ["worker_ready", "task_received", "task_prerun"]
    assert ask(app, "so_far") == expected
    # Only gevent has time limits, under Celery too.
    app.send_task("stop", time_limit=None if pool == "gevent" else 0.05)
    expected += expected[1:]
    assert worker.wait() == 0
    assert [run["seen"] for run in journal.runs("seen")] == [expected]
    assert len(journal.runs("atexit")) == 1


def test_a_bootstep_that_fails_stops_the_worker(redis_url, project):
    source = """
        from celery import bootsteps

        class Broken(bootsteps.StartStopStep):
            def start(self, worker):
                raise OSError("the port is taken")

        app.steps["worker"].add(Broken)
    """
    app = project.app(redis_url, None, source, CELERY)
    status, output = project.run(OURS, "-A", app.main, "worker", "-c", "1")
    assert (status, "Error: a bootstep could not be started" in output) == (1, True)


def paths(value, above=()):
    """The path of each key, at any depth."""
    if isinstance(value, list):
        return {path for each in value for path in paths(each, above)}
    if not isinstance(value, dict):
        return set()
    return {path for key in value for path in ((*above, key), *paths(value[key], (*above, key)))}


def test_inspect_replies_and_the_request_have_all_that_celerys_have(redis_url, project, journal):
    source = """
        @app.task(name="fields", bind=True)
        def fields(self):
            return dict.fromkeys(vars(self.request))
    """
    app = project.app(redis_url, redis_url, only_in_worker(source), CELERY)
    found = {}
    for program in (OURS, CELERY):
        worker = start_worker(project, program, app)
        replies = {"request": get(app.send_task("fields"))}
        app.send_task("hold", [program])
        journal.wait_for(program)
        app.send_task("echo", [1])
        app.send_task("echo", [1], countdown=3600)
        for command in ("active", "reserved", "scheduled", "active_queues", "stats", "clock"):
            replies[command] = wait_until(lambda command=command: ask(app, command))
        replies["stats"]["total"].clear()  # Its keys are the names of tasks.
        found[program] = paths(replies)
        journal.release(program)
        assert worker.stop() == 0
    assert found[CELERY] - found[OURS] == set()


STOPPERS = {
    "timer": "worker_ready.connect(keep := lambda sender, **_: sender.timer.call_after(0, stop))",
    "ready": "worker_ready.connect(stop)",
    "postrun": "task_postrun.connect(stop)",
    "flag": "task_postrun.connect(lambda **_: setattr(state, 'should_stop', 3), weak=False)",
}


@pytest.mark.parametrize("stopper", STOPPERS)
def test_the_app_can_stop_its_worker_with_a_status(stopper, redis_url, project):
    source = f"""
        from celery import exceptions
        from celery.signals import task_postrun, worker_ready
        from celery.worker import state

        def stop(**_):
            raise exceptions.WorkerShutdown(3)

        {STOPPERS[stopper]}
    """
    app = project.app(redis_url, redis_url, only_in_worker(source), CELERY)
    app.send_task("echo", [1])
    assert project.run(OURS, "-A", app.main, "worker", "-P", "solo")[0] == 3
