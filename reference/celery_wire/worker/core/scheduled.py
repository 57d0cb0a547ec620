"""The parked tasks that this worker knows of, for `inspect scheduled`. No I/O."""

import bisect

from msgspec import structs

from celery_wire.protocol.message import Message
from celery_wire.protocol.text import shorten
from celery_wire.worker.core.state import Claim

CAPACITY = 1000
# Of a larger message, only the display text of its arguments is kept.
_BODY_KEPT = 1024


class Scheduled:
    """Keeps the tasks that are due soonest."""

    def __init__(self) -> None:
        self._order: list[tuple[float, str]] = []
        self._entries: dict[str, tuple[float, Claim]] = {}

    def __len__(self) -> int:
        return len(self._order)

    def add(self, job: Claim, due: float) -> None:
        self.remove(job.task.id)
        place = bisect.bisect(self._order, (due, job.task.id))
        if place < CAPACITY:
            self._order.insert(place, (due, job.task.id))
            self._entries[job.task.id] = (due, _light(job))
            if len(self._order) > CAPACITY:
                del self._entries[self._order.pop()[1]]

    def remove(self, task_id: str) -> None:
        if entry := self._entries.pop(task_id, None):
            del self._order[bisect.bisect_left(self._order, (entry[0], task_id))]

    def drop_past(self, now: float) -> None:
        """Those that are due have gone to whichever worker was free."""
        while self._order and self._order[0][0] <= now:
            self.remove(self._order[0][1])

    def entries(self) -> list[tuple[float, Claim]]:
        return [self._entries[task_id] for _, task_id in self._order]


def _light(job: Claim) -> Claim:
    task, message = job.task, job.delivery.message
    if len(message.body) > _BODY_KEPT or task.compression:
        task = structs.replace(
            task,
            args=[shorten(task.shown_args)] if task.args else [],
            kwargs={"...": shorten(task.shown_kwargs)} if task.kwargs else {},
            argsrepr=shorten(task.shown_args),
            kwargsrepr=shorten(task.shown_kwargs),
            callbacks=None,
            errbacks=None,
            chain=None,
            chord=None,
        )
    delivery = structs.replace(job.delivery, message=Message(b"", priority=message.priority))
    return Claim(delivery, structs.replace(task, custom_headers={}))
