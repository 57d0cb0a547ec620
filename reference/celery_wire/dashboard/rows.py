"""A task as the pages list it, whichever state it is in, and the searches over such rows."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from celery_wire.admin.tasks import TaskSummary
from celery_wire.admin.workers import HeldTask
from celery_wire.protocol.message import Message
from celery_wire.protocol.text import printable, shorten

# Each state, with what can be done to a task in it.
STATES = {
    "running": ("revoke",),
    "waiting": ("revoke", "drop"),
    "parked": ("run-now", "revoke", "drop"),
    "failed": ("retry", "drop"),
    "quarantined": ("replay", "drop"),
}
_EXCEPTION_NAME = re.compile(r"[\w.]+(?=[(:]|$)")


class Row(Struct, frozen=True, kw_only=True):
    """None stands for what is not known. Arguments are display text, never the body."""

    state: str
    actions: tuple[str, ...]
    task_id: str | None
    task: str | None
    queue: str | None
    args: str | None
    kwargs: str | None
    # When it started, was sent, is due, failed or was quarantined.
    time: float | None
    worker: str | None = None
    # The id under which it is kept, if it has failed or is in quarantine.
    entry: str | None = None
    reason: str = ""
    traceback: str = ""
    # How many are ahead of it in its queue, if it was read from there.
    position: int | None = None
    summary: TaskSummary | None = None
    # Only of a failed task, to tell what a retry means for its workflow.
    message: Message | None = None

    @property
    def key(self) -> str:
        """Names it in a form."""
        parts = ascii((self.state, self.queue, self.entry, self.task_id or self.position))
        return hashlib.blake2s(parts.encode(), digest_size=10).hexdigest()

    @property
    def exception(self) -> str:
        """The class alone, since messages differ from task to task."""
        name = _EXCEPTION_NAME.match(self.reason)
        return name[0] if name else shorten(self.reason, 60)


class Query(Struct, frozen=True):
    """A row matches if it meets every part that is given. Texts are as the pages print them."""

    # Words, each of which must be somewhere in the row.
    q: str = ""
    queue: str = ""
    task: str = ""
    exception: str = ""
    task_id: str = ""
    # The greatest age, in seconds.
    within: int = 0

    @property
    def is_search(self) -> bool:
        return self != Query(queue=self.queue)

    def has_queue(self, name: str | None) -> bool:
        return not self.queue or self.queue == printable(name or "")

    def matches(self, row: Row, now: float) -> bool:
        return (
            self.has_queue(row.queue)
            and (not self.task or self.task == printable(row.task or "unknown"))
            and (not self.exception or self.exception == printable(row.exception or "unknown"))
            and (not self.task_id or self.task_id == printable(row.task_id or ""))
            and (not self.within or (row.time or 0) >= now - self.within)
            and (not self.q or self._has_words(row))
        )

    def _has_words(self, row: Row) -> bool:
        parts = row.task, row.task_id, row.entry, row.args, row.kwargs, row.worker, row.reason
        text = printable(" ".join(filter(None, parts))).lower()
        return all(word in text for word in self.q.lower().split())


class Group(Struct):
    """The failures of one task with one class of exception."""

    task: str
    exception: str
    latest: Row
    count: int = 0
    can_change: bool = False


def group_failures(newest_first: Iterable[Row]) -> list[Group]:
    """The largest first."""
    groups: dict[tuple[str, str], Group] = {}
    for row in newest_first:
        key = row.task or "unknown", row.exception or "unknown"
        group = groups.get(key) or groups.setdefault(key, Group(*key, row))
        group.count += 1
        group.can_change |= bool(row.actions)
    return sorted(groups.values(), key=lambda each: (-each.count, each.task, each.exception))


def held_row(state: str, task: HeldTask, is_on_broker: bool = False) -> Row:
    """A task that is inside a worker can only be revoked."""
    return Row(
        state=state,
        actions=STATES[state] if is_on_broker else ("revoke",),
        task_id=task.task_id,
        task=task.task,
        queue=task.queue,
        args=task.args,
        kwargs=task.kwargs,
        time=task.started_at if state == "running" else read_time(task.eta),
        worker=None if is_on_broker else task.worker,
    )


def read_time(text: object) -> float | None:
    with suppress(TypeError, ValueError, OverflowError, OSError):
        return datetime.fromisoformat(str(text)).timestamp() if text else None
    return None
