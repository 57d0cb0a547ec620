"""A task that this worker holds, and the rules by which it is run."""

import hashlib
import json
from dataclasses import dataclass, field

from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import printable, shorten


@dataclass(eq=False, slots=True)
class Claim:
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
