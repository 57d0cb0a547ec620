"""The parked tasks that this worker knows of, for `inspect scheduled` (SAFE-016)."""

import bisect

from msgspec import Struct, structs

from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import for_display
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage

CAPACITY = 1000
# Of a larger message, only the display text of its arguments is kept.
_BODY_KEPT = 1024


class ScheduledTask(Struct, frozen=True):
    """A parked task, with only as much of its message as is shown."""

    due: float
    delivery: Delivery
    task: TaskMessage


class Scheduled:
    """Keeps the tasks that are due soonest."""

    def __init__(self, limits: Limits) -> None:
        # The furthest time until which this worker has parked a task, or is about to.
        self.latest_due = 0.0
        self._limits = limits
        self._order: list[tuple[float, str]] = []
        self._entries: dict[str, ScheduledTask] = {}

    def add(self, delivery: Delivery, task: TaskMessage, due: float) -> None:
        self.latest_due = max(self.latest_due, due)
        self._remove(task.id)
        place = bisect.bisect(self._order, (due, task.id))
        if place < CAPACITY:
            self._order.insert(place, (due, task.id))
            self._entries[task.id] = self._entry(delivery, task, due)
            if len(self._order) > CAPACITY:
                del self._entries[self._order.pop()[1]]

    def arrived(self, task_id: str, now: float) -> None:
        """Forget this task, and those that are due: they have gone to whichever worker was free."""
        if self._order:
            self._remove(task_id)
            while self._order and self._order[0][0] <= now:
                self._remove(self._order[0][1])

    def entries(self, now: float) -> list[ScheduledTask]:
        return [self._entries[task_id] for due, task_id in self._order if due > now]

    def _remove(self, task_id: str) -> None:
        if entry := self._entries.pop(task_id, None):
            del self._order[bisect.bisect_left(self._order, (entry.due, task_id))]

    def _entry(self, delivery: Delivery, task: TaskMessage, due: float) -> ScheduledTask:
        shown = for_display(delivery, task, self._limits, _BODY_KEPT)
        message = Message(b"", priority=delivery.message.priority)
        return ScheduledTask(
            due,
            structs.replace(delivery, message=message, envelope=None),
            structs.replace(shown, custom_headers={}),
        )
