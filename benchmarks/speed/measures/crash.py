"""How fast a worker drains a backlog that has been through a crash of the broker.

Each worker, with two processes, drains a backlog of empty tasks from a persistent broker. An equal
backlog is then queued for each, and the broker is killed with SIGKILL and started again. RabbitMQ
then flags every message as redelivered. The clock runs from the first task done to the last, or
for 3 s at most.

The backlog is on disk when the producer returns: Redis syncs its append-only file before each
reply, and RabbitMQ confirms a persistent message once it is written. A message that is missing
after the restart fails the run. While a worker drains, Redis syncs once a second, which is its
default: a sync for each command would measure the disk.
"""

from contextlib import ExitStack

import click
import redis

from benchmarks.backlog import count_queued
from benchmarks.speed.libraries import CELERY_APP
from benchmarks.speed.namespace import Namespace, empty_namespace
from benchmarks.speed.rates import rate_from_now
from benchmarks.speed.round import Round
from celery_conform import servers

_TIMED_SECONDS = 3


def before_and_after(this: Round) -> None:
    kinds = this.in_turn("reference", "celery", CELERY_APP)
    with ExitStack() as stack:
        broker = stack.enter_context(servers.start(this.broker.name, "local", persistent=True))

        def backlog() -> Namespace:
            namespace = stack.enter_context(empty_namespace(broker))
            namespace.produce("reference", "send_batch", this.tasks)
            return namespace

        _set_redis_fsync(broker, "everysec")
        before = {kind: _rate(backlog(), kind, this.tasks) for kind in kinds}
        _set_redis_fsync(broker, "always")
        backlogs = {kind: backlog() for kind in kinds}
        broker.stop(kill=True)
        broker.resume()
        _set_redis_fsync(broker, "everysec")
        for kind, namespace in backlogs.items():
            if (kept := count_queued(namespace.broker)) != this.tasks:
                raise click.ClickException(f"{kept} of {this.tasks} tasks survived the crash")
            after = _rate(namespace, kind, this.tasks)
            for row, value in {
                "Before a broker crash{} (tasks/s)": before[kind],
                "After a broker crash{} (tasks/s)": after,
                "After a broker crash{} (ratio to before)": after / before[kind],
            }.items():
                this.add_by_app(row.format(""), row.format(": unchanged Celery app"), kind, value)


def _set_redis_fsync(broker: servers.Server, policy: str) -> None:
    if broker.name == "redis":
        with redis.Redis.from_url(broker.url) as client:
            client.config_set("appendfsync", policy)


def _rate(namespace: Namespace, kind: str, count: int) -> float:
    with namespace.worker(kind) as worker:
        worker.wait_for_tasks(1)
        return rate_from_now(worker, count, _TIMED_SECONDS)
