"""The figures of each queue, from what the broker knows and what the workers have said."""

import time
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from celery_wire.admin.tasks import identify
from celery_wire.admin.workers import Answers
from celery_wire.brokers.base import QueueFigures
from celery_wire.client.base_app import BaseApp
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.routing import is_cut_off_queue


class QueueRow(Struct, frozen=True):
    """None stands for a figure that cannot be known."""

    queue: str
    ready: int
    running: int | None
    held: int | None
    parked: int
    failed: int
    quarantined: int
    oldest_seconds: float | None
    paused: bool


def known_queues(app: BaseApp, answers: Answers | None = None) -> list[str]:
    """Those that the app, the broker or a worker names. On a large Redis this takes a while."""
    admin = app.broker.admin
    of_workers = (
        queue for worker in (answers.workers if answers else ()) for queue in worker.queues
    )
    names = {*app.queue_names, *admin.queues(), *admin.paused(), *of_workers}
    return sorted(name for name in names if not is_cut_off_queue(name))


def queue_rows(app: BaseApp, names: Sequence[str], answers: Answers) -> list[QueueRow]:
    figures, now = app.broker.admin.survey(names), time.time()
    running: Counter[str] = Counter()
    listed: Counter[str] = Counter()
    for worker in answers.workers:
        running.update(task.queue for task in worker.tasks.get("active", ()))
        for place, tasks in worker.tasks.items():
            if not (place == "scheduled" and worker.is_ours):
                listed.update(task.queue for task in tasks)
    served = {queue for worker in answers.workers for queue in worker.queues}
    rows = []
    for name, each in figures.items():
        is_told = _have_workers_told(each, answers, name in served, listed[name])
        held = each.held
        # A dead worker's at-most-once tasks are in a place that cannot be listed, for a minute.
        if held is None and is_told and (name in served or each.cut_off != 0):
            held = listed[name] + (each.cut_off or 0)
        figure = running[name] if is_told else None
        oldest = _oldest_seconds(each, app.limits, now)
        counts = each.parked, each.failed, each.quarantined
        rows.append(QueueRow(name, each.ready, figure, held, *counts, oldest, each.is_paused))
    return rows


def _have_workers_told(
    figures: QueueFigures, answers: Answers, is_served: bool, listed: int
) -> bool:
    """Whether no worker that may hold this queue's tasks has failed to answer."""
    if figures.held is not None and figures.held <= listed:
        return True
    if answers.is_complete is False:
        return figures.consumers == 0 and not is_served
    return is_served or not figures.consumers


def _oldest_seconds(figures: QueueFigures, limits: Limits, now: float) -> float | None:
    if not figures.ready:
        return 0.0
    times = [identify(delivery, limits).waits_since for delivery in figures.first]
    known = [each for each in times if each]
    return round(max(now - min(known), 0.0), 3) if times and known == times else None
