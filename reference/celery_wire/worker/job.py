"""A task that this worker holds, and the rules by which it is run."""

from dataclasses import dataclass, field

from msgspec import Struct

from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import printable, shorten


class Policy(Struct, frozen=True):
    """What the app says of every task of one name. A message's own limits come first."""

    acks_late: bool = True
    ignore_result: bool = False
    track_started: bool = False
    time_limit: float | None = None
    soft_time_limit: float | None = None


@dataclass(eq=False, slots=True)
class Job:
    delivery: Delivery
    task: TaskMessage
    # Redeliveries of the same message that came while it ran. They are settled with it.
    twins: list[Delivery] = field(default_factory=list)
    checked: bool = False
    acknowledged: bool = False
    deaths: int = 0

    @property
    def key(self) -> tuple[str, str, int]:
        """What a redelivery has in common with the original, and a retry does not."""
        return self.delivery.queue, self.task.id, self.task.retries

    def __str__(self) -> str:
        return printable(f"{shorten(self.task.shadow or self.task.name)}[{shorten(self.task.id)}]")
