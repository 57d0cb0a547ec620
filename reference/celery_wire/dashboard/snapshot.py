"""What one poll has found: a row for each queue and each worker."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from celery_wire.admin.queues import QueueRow
from celery_wire.admin.workers import Answers, HeldTask, Place, WorkerAnswer
from celery_wire.dashboard.activity import Activity, figure
from celery_wire.protocol.events.monitor_state import WorkerState
from celery_wire.protocol.text import shorten

# A worker that has gone keeps its row for this many seconds.
_GONE_SECONDS = 600


class WorkerRow(Struct, frozen=True):
    """None stands for what the worker has not said."""

    node: str
    # "online", "offline" or "lost".
    status: str
    software: str
    has_answered: bool
    has_heartbeat: bool
    is_ours: bool
    reports_failures: bool
    queues: list[str] | None
    running: float | None
    prefetched: int | None
    started: float | None
    failed: float | None
    load: float | None
    heard_at: float | None


class Snapshot(Struct, frozen=True):
    """It has no figures unless the broker is up."""

    status: Literal["connecting", "up", "down"]
    # When it was taken, or since when the broker has been down.
    time: float
    error: str = ""
    queues: Sequence[QueueRow] = ()
    workers: Sequence[WorkerRow] = ()
    answers: Answers = Answers([], False)

    @property
    def online(self) -> list[WorkerRow]:
        return [worker for worker in self.workers if worker.status == "online"]

    @property
    def worker_count(self) -> int | None:
        return len(self.online) or (None if self.answers.is_complete is False else 0)

    @property
    def oldest(self) -> float | None:
        ages = [row.oldest_seconds for row in self.queues]
        return None if None in ages else max(filter(None, ages), default=0)

    def total(self, name: str) -> int | None:
        """The sum of one of the queues' figures."""
        figures = [getattr(row, name) for row in self.queues]
        return None if self.status != "up" or None in figures else sum(figures)

    def held(self, place: Place) -> list[HeldTask]:
        return [task for worker in self.answers.workers for task in worker.tasks.get(place, ())]

    def consumers(self, queue: str) -> list[WorkerAnswer]:
        return [worker for worker in self.answers.workers if queue in worker.queues]

    def ignoring_pause(self, queues: Iterable[str]) -> list[str]:
        """Celery's own workers that consume any of these."""
        return sorted({w.node for name in queues for w in self.consumers(name) if not w.is_ours})

    def is_unserved(self, row: QueueRow) -> bool:
        has_all_answered = self.answers.is_complete is not False and all(
            worker.has_answered for worker in self.online
        )
        return has_all_answered and row.running is not None and not self.consumers(row.queue)


def worker_rows(answers: Answers, activity: Activity, now: float) -> list[WorkerRow]:
    answered = {worker.node: worker for worker in answers.workers}
    heard = {n: w for n, w in activity.workers().items() if w.received_at > now - _GONE_SECONDS}
    rows = [
        _worker_row(node, answered.get(node), heard.get(node), activity.reports_failures(node), now)
        for node in {*answered, *heard}
    ]
    return sorted(rows, key=lambda row: (row.status != "online", row.node))


def _worker_row(
    node: str,
    answer: WorkerAnswer | None,
    heard: WorkerState | None,
    reports_failures: bool,
    now: float,
) -> WorkerRow:
    latest = heard.latest if heard else {}
    status = heard.status(now) if heard else "lost"
    is_ours = answer.is_ours if answer else latest.get("sw_ident") == "celery-wire"
    name = latest.get("sw_ident") or ("celery-wire" if is_ours else "py-celery")
    loads = latest.get("loadavg")
    running = figure(latest, "active") if status == "online" else None
    return WorkerRow(
        node,
        "online" if answer else status,
        shorten(f"{'Celery' if name == 'py-celery' else name} {latest.get('sw_ver', '')}", 60),
        answer is not None,
        status == "online",
        is_ours,
        reports_failures,
        answer.queues if answer else None,
        len(answer.tasks.get("active", ())) if answer else running,
        len(answer.tasks.get("reserved", ())) if answer else None,
        figure(latest, "processed"),
        figure(latest, "failed"),
        figure({"load": loads[0]}, "load") if isinstance(loads, list) and loads else None,
        heard.received_at if heard else None,
    )
