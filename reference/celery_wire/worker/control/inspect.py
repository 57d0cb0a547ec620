"""The commands that ask what a worker is doing. Their replies have Celery's fields."""

import os
import platform
import re
import resource
import time
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import msgspec

from celery_wire.brokers.urls import redact, split_urls
from celery_wire.client.request import describe_delivery
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.control import commands
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.routing import Queue
from celery_wire.worker.core.scheduled import CAPACITY, Scheduled
from celery_wire.worker.core.state import Claim

if TYPE_CHECKING:
    from celery_wire.worker.loop import Worker

_SECRET_NAME = re.compile(r"(?i)pass|secret|token|auth|credential|signature|(?<!routing_)key$")
# `scheduled` carries the priority of Celery's timer, which is always this.
_TIMER_PRIORITY = 6
_RUSAGE_FIELDS = [name[3:] for name in dir(resource.struct_rusage) if name.startswith("ru_")]


class Inspections:
    """One method for each entry of `commands.INSPECT`."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._started = time.monotonic()

    def ping(self, _: commands.Arguments) -> dict[str, str]:
        return {"ok": "pong"}

    def active(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return [self._request(job, arguments.safe) for job in self._worker.core.running]

    def reserved(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return [self._request(job, arguments.safe) for job in self._worker.core.unstarted]

    def scheduled(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return [
            {
                "eta": (job.task.eta or datetime.fromtimestamp(due, UTC)).isoformat(),
                "priority": _TIMER_PRIORITY,
                "request": self._request(job, arguments.safe),
            }
            for due, job in self._parked()
        ]

    def query_task(self, arguments: commands.QueryTask) -> dict[str, list[Any]]:
        core, ids = self._worker.core, set(listed(arguments.ids))
        parked = [job for _, job in self._parked()]
        states = {"scheduled": parked, "reserved": core.unstarted, "active": core.running}
        return {
            job.task.id: [state, self._request(job)]
            for state, jobs in states.items()
            for job in jobs
            if job.task.id in ids
        }

    def revoked(self, _: commands.Arguments) -> list[str]:
        return self._worker.core.revocations.newest()

    def hello(self, arguments: commands.Hello) -> dict[str, Any] | None:
        if arguments.from_node == self._worker.hostname:
            return None
        self._worker.learn_revoked(arguments.revoked)
        return {"revoked": self.revoked(arguments), "clock": self._worker.app.clock.tick()}

    def registered(self, arguments: commands.Registered) -> list[str]:
        wanted = arguments.taskinfoitems or ("exchange", "routing_key", "rate_limit")
        lines = []
        for name, task in sorted(self._worker.app.user_tasks.items()):
            known = {**task.options, **msgspec.structs.asdict(self._worker.policies[name])}
            shown = [f"{item}={known[item]}" for item in wanted if known.get(item) is not None]
            lines.append(f"{name} [{' '.join(shown)}]" if shown else name)
        return lines

    def active_queues(self, _: commands.Arguments) -> list[dict[str, Any]]:
        return [_describe_queue(queue) for queue in self._worker.link.queues]

    def clock(self, _: commands.Arguments) -> dict[str, int]:
        return {"clock": self._worker.app.clock.value}

    def conf(self, _: commands.Arguments) -> Any:
        return _masked(msgspec.to_builtins(self._worker.app.conf, enc_hook=repr))

    def report(self, arguments: commands.Arguments) -> dict[str, str]:
        software = " ".join(f"{name}:{version(name)}" for name in ("celery-wire", "amqp", "redis"))
        lines = [
            f"software -> {software} py:{platform.python_version()}",
            f"platform -> {platform.platform()}",
            "",
            *(f"{name}: {value!r}" for name, value in self.conf(arguments).items()),
        ]
        return {"ok": "\n".join(lines)}

    def stats(self, _: commands.Arguments) -> dict[str, Any]:
        worker, conf = self._worker, self._worker.app.conf
        usage = resource.getrusage(resource.RUSAGE_SELF)
        stats = {
            "total": dict(worker.core.started),
            "pid": os.getpid(),
            "clock": str(worker.app.clock.value),
            "uptime": round(time.monotonic() - self._started),
            "prefetch_count": worker.link.prefetch,
            "pool": {
                "implementation": f"celery-wire:{worker.pool.kind.name}",
                "max-concurrency": worker.pool.size,
                "processes": worker.pool.pids,
                "max-tasks-per-child": conf.worker_max_tasks_per_child or "N/A",
                "put-guarded-by-semaphore": False,
                "timeouts": [conf.task_soft_time_limit or 0, conf.task_time_limit or 0],
            },
            "broker": _describe_broker(worker.app.broker.location, conf.broker_timeout),
            "rusage": {name: getattr(usage, f"ru_{name}") for name in _RUSAGE_FIELDS},
        }
        if scaler := worker.autoscaler:
            stats["autoscaler"] = {
                "max": scaler.maximum,
                "min": scaler.minimum,
                "current": worker.pool.size,
                "qty": len(worker.core.running) + len(worker.core.unstarted),
            }
        return stats

    def _parked(self) -> list[tuple[float, Claim]]:
        app, queues = self._worker.app, [queue.name for queue in self._worker.link.queues]
        timetable = self._worker.core.timetable
        if (on_broker := app.broker.admin.soonest_parked(queues, CAPACITY)) is not None:
            timetable = Scheduled()
            for due, delivery in on_broker:
                with suppress(CeleryWireError):
                    timetable.add(Claim(delivery, app.read(delivery)), due)
        timetable.drop_past(time.time())
        return timetable.entries()

    def _request(self, job: Claim, safe: bool | None = False) -> dict[str, Any]:
        task = job.task
        return {
            "id": task.id,
            "name": task.shadow or task.name,
            "type": task.name,
            "args": task.shown_args if safe else task.args,
            "kwargs": task.shown_kwargs if safe else task.kwargs,
            "hostname": self._worker.hostname,
            "time_start": job.started_at,
            "acknowledged": job.acknowledged,
            "delivery_info": describe_delivery(job.delivery),
            "worker_pid": self._worker.crew.pool_of(job).pid_of(job),
        }


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: "********"
            if _SECRET_NAME.search(str(name)) and not isinstance(inner, dict)
            else _masked(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(inner) for inner in value]
    return redact(value) if isinstance(value, str) and "://" in value else value


def _describe_queue(queue: Queue) -> dict[str, Any]:
    exchange = queue.bound_exchange
    return {
        "name": queue.name,
        "exchange": {
            "name": exchange.name,
            "type": exchange.type,
            "durable": exchange.durable,
            "auto_delete": False,
            "arguments": None,
        },
        "routing_key": queue.binding_key,
        "queue_arguments": queue.arguments or None,
        "binding_arguments": None,
        "consumer_arguments": None,
        "durable": True,
        "exclusive": False,
        "auto_delete": False,
        "no_ack": False,
        "alias": None,
        "bindings": [],
        "max_priority": queue.max_priority,
    }


def _describe_broker(location: str, timeout: float) -> dict[str, Any]:
    first, *alternates = split_urls(location)
    url = urlsplit(first)
    return {
        "transport": url.scheme,
        "hostname": url.hostname,
        "port": url.port,
        "userid": url.username or None,
        "virtual_host": unquote(url.path[1:]) or "/",
        "ssl": url.scheme.endswith("ss") or url.scheme == "amqps",
        "connect_timeout": timeout,
        "transport_options": {},
        "alternates": alternates,
    }
