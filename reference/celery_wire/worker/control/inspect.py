"""The commands that ask what a worker is doing (CTRL-023 to CTRL-031), with Celery's fields."""

import heapq
import itertools
import platform
import resource
import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import structs

from celery_wire.brokers.urls import split_urls
from celery_wire.client.masking import masked
from celery_wire.client.request import describe_delivery
from celery_wire.protocol.control import commands
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.encoding import SMALL_BODY
from celery_wire.protocol.intake import as_text, for_display, full_intake, quick_intake
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.core.scheduled import CAPACITY, Scheduled, ScheduledTask
from celery_wire.worker.core.state import Claim, State
from celery_wire.worker.target import Target

# A listing of parked tasks stops after this many bytes (SAFE-016).
_MOST_BYTES_LISTED = 16 * 2**20
# `scheduled` carries the priority of Celery's timer, which is always this.
_TIMER_PRIORITY = 6
# Once one answer has decoded this many bytes of bodies, it shows the rest as display text.
_MOST_BYTES_DECODED = 2**21
_QUEUE_LIMITS = ("expires", "message_ttl", "max_length", "max_length_bytes")
_RUSAGE_FIELDS = [name[3:] for name in dir(resource.struct_rusage) if name.startswith("ru_")]


class Inspections:
    """One method for each entry of `commands.INSPECT`."""

    def __init__(self, worker: Target) -> None:
        self._worker = worker
        self._started = time.monotonic()

    def ping(self, _: commands.Arguments) -> dict[str, str]:
        return {"ok": "pong"}

    def active(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return self._describe_claims(self._worker.core.running, arguments.safe)

    def reserved(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return self._describe_claims(self._worker.core.unstarted, arguments.safe)

    async def scheduled(self, arguments: commands.Listing) -> list[dict[str, Any]]:
        return [
            {
                "eta": (each.task.eta or datetime.fromtimestamp(each.due, UTC)).isoformat(),
                "priority": _TIMER_PRIORITY,
                "request": self._describe(each.delivery, each.task, arguments.safe),
            }
            for each in await self._parked()
        ]

    async def query_task(self, arguments: commands.QueryTask) -> dict[str, list[Any]]:
        core, ids = self._worker.core, set(listed(arguments.ids))
        found = {
            each.task.id: ["scheduled", self._describe(each.delivery, each.task, arguments.safe)]
            for each in await self._parked()
            if each.task.id in ids
        }
        for state, claims in {"reserved": core.unstarted, "active": core.running}.items():
            asked_for = [each for each in claims if each.task.id in ids]
            described = self._describe_claims(asked_for, arguments.safe)
            found |= {request["id"]: [state, request] for request in described}
        return found

    def revoked(self, _: commands.Arguments) -> list[str]:
        return self._worker.core.revocations.newest(self._worker.app.limits.size)

    def hello(self, arguments: commands.Hello) -> dict[str, Any] | None:
        if arguments.from_node == self._worker.hostname:
            return None
        self._worker.revocations.learn(arguments.revoked)
        return {"revoked": self.revoked(arguments), "clock": self._worker.app.clock.tick()}

    def registered(self, arguments: commands.Registered) -> list[str]:
        wanted = arguments.taskinfoitems or ("exchange", "routing_key", "rate_limit")
        lines = []
        for name, task in sorted(self._worker.app.user_tasks.items()):
            known = {**task.options, **msgspec.structs.asdict(self._worker.core.policies[name])}
            shown = [f"{item}={known[item]}" for item in wanted if known.get(item) is not None]
            lines.append(f"{name} [{' '.join(shown)}]" if shown else name)
        return lines

    def active_queues(self, _: commands.Arguments) -> list[dict[str, Any]]:
        connection = self._worker.connection
        return [
            _describe_queue(q) | {"paused": q.name in connection.paused} for q in connection.queues
        ]

    def clock(self, _: commands.Arguments) -> dict[str, int]:
        return {"clock": self._worker.app.clock.value}

    def conf(self, _: commands.Arguments) -> Any:
        return masked(msgspec.to_builtins(self._worker.app.conf, enc_hook=repr))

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
        stats: dict[str, Any] = {
            "total": dict(worker.core.starts),
            "pid": worker.pid,
            "clock": str(worker.app.clock.value),
            "uptime": round(time.monotonic() - self._started),
            "prefetch_count": worker.connection.limit.messages,
            "pool": {
                "implementation": f"celery-wire:{worker.pools.main.kind.name}",
                "max-concurrency": worker.pools.main.size,
                "processes": worker.pools.main.pids,
                "max-tasks-per-child": conf.worker_max_tasks_per_child or "N/A",
                "put-guarded-by-semaphore": False,
                "timeouts": [conf.task_soft_time_limit or 0, conf.task_time_limit or 0],
                "writes": _describe_writes([each.served for each in worker.pools.main.processes]),
            },
            "broker": _describe_broker(worker.app.broker.location, conf.broker_timeout),
            "rusage": {name: getattr(usage, f"ru_{name}") for name in _RUSAGE_FIELDS},
        }
        if worker.pools.main.kind.name == "threads":
            stats["pool"]["threads"] = worker.pools.main.size
        if scaler := worker.autoscaler:
            stats["autoscaler"] = {
                "max": scaler.maximum,
                "min": scaler.minimum,
                "current": worker.pools.main.size,
                "qty": worker.core.unfinished,
            }
        return stats

    async def _parked(self) -> list[ScheduledTask]:
        worker = self._worker
        admin, limits = worker.app.broker.admin, worker.app.limits
        queues = [queue.name for queue in worker.connection.queues]

        def read() -> list[ScheduledTask]:
            scheduled, budget = Scheduled(limits), _MOST_BYTES_LISTED
            soonest = heapq.merge(*map(admin.parked, queues), key=lambda each: each[0])
            for due, delivery in itertools.islice(soonest, CAPACITY):
                intake = quick_intake(delivery, limits) or full_intake(delivery, limits)
                if not intake.error:
                    scheduled.add(delivery, intake.task, due)
                if (budget := budget - delivery.size) < 0:
                    break
            return scheduled.entries(time.time())

        if admin.lists_tasks:
            return await worker.offload(read)
        return worker.core.scheduled.entries(time.time())

    def _describe_claims(
        self, claims: list[Claim], safe: bool | None = False
    ) -> list[dict[str, Any]]:
        described, budget = [], _MOST_BYTES_DECODED
        for claim in (claim for claim in claims if claim.task.id):
            budget -= SMALL_BODY if claim.task.compression else min(claim.delivery.size, SMALL_BODY)
            delivery, limits = claim.delivery, self._worker.app.limits
            task = for_display(delivery, claim.task, limits) if budget > 0 else as_text(claim.task)
            is_running = claim.state in (State.RUNNING, State.TERMINATING)
            described.append(
                self._describe(delivery, task, safe)
                | {
                    "time_start": claim.started_at,
                    "acknowledged": claim.at_most_once and is_running,
                    "worker_pid": self._worker.pools.pool_of(claim).pid_of(claim),
                }
            )
        return described

    def _describe(
        self, delivery: Delivery, task: TaskMessage, safe: bool | None = False
    ) -> dict[str, Any]:
        return {
            "id": task.id,
            "name": task.shadow or task.name,
            "type": task.name,
            "args": task.shown_args if safe else task.args,
            "kwargs": task.shown_kwargs if safe else task.kwargs,
            "hostname": self._worker.hostname,
            "time_start": None,
            "acknowledged": False,
            "delivery_info": describe_delivery(delivery),
            "worker_pid": None,
        }


def _describe_queue(queue: Queue) -> dict[str, Any]:
    return {
        "name": queue.name,
        "exchange": {"delivery_mode": None, **structs.asdict(queue.bound_exchange)},
        "routing_key": queue.binding_key,
        "queue_arguments": queue.arguments or None,
        "binding_arguments": queue.binding_arguments,
        "consumer_arguments": queue.consumer_arguments,
        "durable": queue.durable,
        "exclusive": queue.exclusive,
        "auto_delete": queue.auto_delete,
        "no_ack": False,
        **{name: queue.arguments.get("x-" + name.replace("_", "-")) for name in _QUEUE_LIMITS},
        "no_declare": queue.no_declare,
        "alias": queue.alias,
        "bindings": [
            structs.asdict(binding) | {"exchange": structs.asdict(binding.exchange)}
            for binding in queue.bindings
        ],
        "max_priority": queue.max_priority,
    }


def _describe_writes(served: list[int]) -> dict[str, Any]:
    """How many tasks each living process has been sent."""
    total = sum(served)
    return {
        "total": total,
        "avg": f"{1 / len(served) if total else 0:.2%}",
        "all": ", ".join(f"{count / (total or 1):.2%}" for count in served),
        "raw": ", ".join(map(str, served)),
        "strategy": "fair",
        "inqueues": {"total": len(served), "active": 0},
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
