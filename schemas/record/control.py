"""Records every command with its reply, and the events of the workers that obey them."""

from collections.abc import Iterator
from typing import Any

from .app import running_celery
from .broadcasts import Broadcasts, listening
from .examples import HOST, Example
from .taps import TIMEOUT, Tap

WORKER, ELASTIC = f"worker@{HOST}", f"elastic@{HOST}"
SETTINGS = {"task_send_sent_event": True, "worker_pool_restarts": True}
POOL = ("--pool=prefork", "--task-events")
# Celery refuses to grow a pool that scales itself, and to scale any other, so it takes two workers.
FIXED_OPTIONS = (*POOL, "--concurrency=1", "--queues=fixed")
ELASTIC_OPTIONS = (*POOL, "--autoscale=2,1", "--queues=elastic", f"--hostname={ELASTIC}")


def record(tap: Tap) -> Iterator[Example]:
    with (
        listening(tap) as broadcasts,
        running_celery(tap, SETTINGS, FIXED_OPTIONS) as app,
        running_celery(tap, SETTINGS, ELASTIC_OPTIONS),
    ):
        for recorder in (_task_events, _commands, _worker_events):
            for example in recorder(app, broadcasts):
                yield example._replace(name=f"{example.name}.{tap.broker}")


def _send(app: Any, name: str, *args: Any, queue: str = "fixed", **options: Any) -> str:
    return str(app.send_task(f"proj.{name}", args, queue=queue, **options).id)


def _task_events(app: Any, broadcasts: Broadcasts) -> Iterator[Example]:
    added = _send(app, "add", 2, 3)
    for kind, task_id in (
        ("sent", added),
        ("received", added),
        ("started", added),
        ("succeeded", _send(app, "add", 2, 3, queue="elastic")),
        ("failed", _send(app, "fail")),
        ("retried", _send(app, "retry_once", "no route")),
        ("rejected", _send(app, "reject")),
    ):
        yield Example("event", f"task-{kind}", broadcasts.first(type=f"task-{kind}", uuid=task_id))
    batches = [body for body in broadcasts.bodies if isinstance(body, list)]
    yield Example("event-batch", "task-events", max(batches, key=len))


def _commands(app: Any, broadcasts: Broadcasts) -> Iterator[Example]:
    running = _send(app, "sleep", TIMEOUT)
    broadcasts.first(type="task-started", uuid=running)
    reserved = _send(app, "add", 2, 3)
    broadcasts.first(type="task-received", uuid=_send(app, "add", 2, 3, countdown=3600))

    control = app.control
    inspect = control.inspect([WORKER], timeout=TIMEOUT)
    asking = {"destination": [WORKER], "reply": True, "timeout": TIMEOUT}
    # In this order: three tasks are held until `terminate`, and shrinking needs an idle process.
    calls = {
        "ping": inspect.ping,
        "active": inspect.active,
        "reserved": inspect.reserved,
        "scheduled": inspect.scheduled,
        "query_task": lambda: inspect.query_task(running, reserved),
        "active_queues": inspect.active_queues,
        "stats": inspect.stats,
        "conf": inspect.conf,
        "report": inspect.report,
        "clock": inspect.clock,
        "revoke": lambda: control.revoke(reserved, **asking),
        "revoked": inspect.revoked,
        "hello": lambda: inspect.hello(f"new@{HOST}", ["a1"]),
        "revoke_by_stamped_headers": lambda: control.broadcast(
            "revoke_by_stamped_headers", {"headers": {"tenant": ["acme"]}}, **asking
        ),
        "rate_limit": lambda: control.rate_limit("proj.echo", "10/m", **asking),
        "time_limit": lambda: control.time_limit("proj.echo", soft=20, hard=30, **asking),
        "registered": inspect.registered,
        "add_consumer": lambda: control.add_consumer("video", "media", "topic", "v.#", **asking),
        "cancel_consumer": lambda: control.cancel_consumer("video", **asking),
        "enable_events": lambda: control.enable_events(**asking),
        "disable_events": lambda: control.disable_events(**asking),
        "heartbeat": lambda: control.heartbeat(**asking),
        "terminate": lambda: control.broadcast(
            "terminate", {"task_id": [running], "signal": "SIGKILL"}, **asking
        ),
        "autoscale": lambda: control.autoscale(3, 1, **{**asking, "destination": [ELASTIC]}),
        "pool_grow": lambda: control.pool_grow(2, **asking),
        "pool_shrink": lambda: control.pool_shrink(1, **asking),
        "pool_restart": lambda: control.pool_restart(**asking),
    }
    for command, call in calls.items():
        if command == "pool_grow":  # The terminated process has to be replaced first.
            broadcasts.first(type="task-succeeded", uuid=_send(app, "add", 2, 3))
        answer = call()
        [value] = (answer[0] if isinstance(answer, list) else answer).values()
        yield _arguments(broadcasts, command)
        yield Example(f"control-{command}-reply", "plain", value)

    # Addressed to no worker, since an election can crash one.
    control.broadcast("election", {"id": "e1", "topic": "task"}, destination=[f"absent@{HOST}"])
    yield _arguments(broadcasts, "election")
    yield Example("control-request", "with-reply", broadcasts.first(method="revoke"))
    yield Example("control-reply", "ping", control.broadcast("ping", **asking)[0])
    yield Example("control-reply", "error", control.broadcast("no_such_command", **asking)[0])
    yield Example("event", "task-revoked", broadcasts.first(type="task-revoked", uuid=reserved))
    yield Example("event", "task-terminated", broadcasts.first(type="task-revoked", uuid=running))


def _worker_events(app: Any, broadcasts: Broadcasts) -> Iterator[Example]:
    yield Example("event", "worker-online", broadcasts.first(type="worker-online"))
    yield Example("event", "worker-heartbeat", broadcasts.first(type="worker-heartbeat", freq=2))
    yield Example(
        "event", "heartbeat-on-command", broadcasts.first(type="worker-heartbeat", freq=5)
    )
    app.control.shutdown(pattern="elastic@*", matcher="glob")
    yield _arguments(broadcasts, "shutdown")
    yield Example("control-request", "by-pattern", broadcasts.first(method="shutdown"))
    yield Example("event", "worker-offline", broadcasts.first(type="worker-offline"))


def _arguments(broadcasts: Broadcasts, command: str) -> Example:
    request = broadcasts.first(method=command)
    return Example(f"control-{command}-arguments", "plain", request["arguments"])
