"""A task that this worker holds, and the rules by which it is run."""

import hashlib
import inspect
import json
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from celery_wire.client.task import AsyncTask, Task
from celery_wire.protocol.commands import seconds_between_starts
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.steps import Call
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import printable, shorten


class Policy(Struct, frozen=True):
    """What the app says of every task of one name. A message's own limits come first."""

    acks_late: bool = True
    ignore_result: bool = False
    track_started: bool = False
    time_limit: float | None = None
    soft_time_limit: float | None = None
    rate_limit: str | float | None = None
    # The least time between two starts, which follows from the rate limit.
    interval: float = 0.0
    parameters: inspect.Signature | None = None
    bound: bool = False
    is_async: bool = False

    @classmethod
    def of(cls, task: Task[..., Any]) -> "Policy":
        options, conf = task.options, task.app.conf
        return cls(
            acks_late=options.get("acks_late", conf.task_acks_late),
            ignore_result=task.ignore_result,
            track_started=options.get("track_started", conf.task_track_started),
            time_limit=options.get("time_limit") or conf.task_time_limit,
            soft_time_limit=options.get("soft_time_limit") or conf.task_soft_time_limit,
            rate_limit=options.get("rate_limit"),
            interval=seconds_between_starts(options.get("rate_limit")),
            parameters=task.parameters,
            bound=task.bound,
            is_async=isinstance(task, AsyncTask),
        )

    def takes_failure(self, errback: Call) -> bool:
        """Whether, as an errback, it gets (request, exc, traceback) in place of the task's id."""

        def takes(count: int) -> bool:
            try:
                arguments = (*range(count), *errback.args)
                return bool(self.parameters and self.parameters.bind(*arguments, **errback.kwargs))
            except TypeError:
                return False

        return not errback.immutable and takes(3) and not (self.bound and takes(1))


@dataclass(eq=False, slots=True)
class Job:
    delivery: Delivery
    task: TaskMessage
    received_at: float = 0.0
    is_async: bool = False
    # Redeliveries of the same message that came while it ran. They are settled with it.
    twins: list[Delivery] = field(default_factory=list)
    # Under a rate limit: its place in the line, and whether it is through.
    turn: float | None = None
    admitted: bool = False
    checked: bool = False
    acknowledged: bool = False
    started_at: float | None = None
    # Whether it ran beside others when their process or worker died, and may be to blame.
    suspect: bool = False
    run_seconds: float = 0.0
    deaths: int = 0
    terminated_by: int | None = None

    @property
    def key(self) -> tuple[str, str, int, int]:
        """What a redelivery has in common with the original, unlike a retry or a replacement."""
        return self.delivery.queue, self.task.id, self.task.retries, self.task.replaced_task_nesting

    @property
    def fingerprint(self) -> str:
        """The key, as a name that any broker takes."""
        return hashlib.sha256(json.dumps(self.key).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return printable(f"{shorten(self.task.shadow or self.task.name)}[{shorten(self.task.id)}]")
