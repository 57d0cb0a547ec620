"""The two threads that watch the broker for all browsers: one polls, and one receives events."""

import logging
import threading
import time
from contextlib import suppress
from typing import Self

from celery_wire.admin.queues import known_queues, queue_rows
from celery_wire.admin.workers import Answers, ask_workers
from celery_wire.client.app import App
from celery_wire.dashboard.activity import Activity
from celery_wire.dashboard.history import History, Reading
from celery_wire.dashboard.options import Options
from celery_wire.dashboard.snapshot import Snapshot, worker_rows
from celery_wire.errors import CeleryWireError
from celery_wire.outage import Outage
from celery_wire.protocol.routing import is_cut_off_queue

logger = logging.getLogger(__name__)

# Finding queues scans all of Redis, so it is done only this often.
_SEARCH_INTERVAL = 30
# An empty queue keeps its row for this many seconds after anything has last named it.
_QUEUE_LIFETIME = 3600
# A poll that is this many seconds overdue counts as an outage, so that no stale figure is served.
_OVERDUE = 60


class Monitor:
    """It runs within a `with` block."""

    def __init__(self, app: App, options: Options) -> None:
        self.history = History()
        self.activity = Activity(self.history)
        self._app = app
        self._options = options
        self._snapshot = Snapshot("connecting", time.time())
        self._named_at: dict[str, float] = {}
        self._search_at = 0.0
        self._outage = Outage("broker")
        self._is_due, self._is_stopping = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._poll, self._receive)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopping.set()
        self._is_due.set()
        for thread in self._threads:
            thread.join(self._app.conf.broker_timeout)

    @property
    def snapshot(self) -> Snapshot:
        latest, options = self._snapshot, self._options
        due = latest.time + options.interval + options.timeout
        if latest.status != "down" and time.time() > due + _OVERDUE:
            return Snapshot("down", due, "The broker has not answered.")
        return latest

    def poll_now(self) -> None:
        self._is_due.set()

    def _poll(self) -> None:
        while not self._is_stopping.is_set():
            before = self._snapshot
            try:
                self._snapshot = self._take_snapshot()
            except Exception as error:  # The pages must say so, whatever it is.
                if not isinstance(error, CeleryWireError) and before.status != "down":
                    logger.exception("Polling the broker has failed")
                self._outage.failed(error)
                since = before.time if before.status == "down" else time.time()
                self._snapshot, self._search_at = Snapshot("down", since, str(error)), 0
            else:
                self._outage.ended()
                if before.status == "up":
                    self.history.record(before.time, self._snapshot.time, _reading(self._snapshot))
            self._is_due.wait(self._options.interval)
            self._is_due.clear()

    def _take_snapshot(self) -> Snapshot:
        answers = Answers([], False)
        # A broker that is short of memory takes no command, and can still be counted.
        with suppress(CeleryWireError):
            answers = ask_workers(self._app.control, self._options.timeout)
        queues = queue_rows(self._app, self._queue_names(answers), answers)
        now = time.time()
        in_use = (r.queue for r in queues if r.ready or r.parked or r.failed or r.quarantined)
        self._named_at |= dict.fromkeys(in_use, time.monotonic())
        return Snapshot("up", now, "", queues, worker_rows(answers, self.activity, now), answers)

    def _queue_names(self, answers: Answers) -> list[str]:
        now = time.monotonic()
        names = [*self._options.queues, *(q for worker in answers.workers for q in worker.queues)]
        if now >= self._search_at:
            names += known_queues(self._app)
            self._search_at = now + _SEARCH_INTERVAL
        named_at = self._named_at | dict.fromkeys(names, now)
        self._named_at = {name: at for name, at in named_at.items() if at > now - _QUEUE_LIFETIME}
        return sorted(name for name in self._named_at if not is_cut_off_queue(name))

    def _receive(self) -> None:
        while not self._is_stopping.is_set():
            try:
                with self._app.events.Receiver() as receiver:
                    while not self._is_stopping.is_set():
                        for event in receiver.events(0.25):
                            self.activity.add(event)
            except CeleryWireError:  # The other thread reports an outage.
                self._is_stopping.wait(1)


def _reading(snapshot: Snapshot) -> Reading:
    online, has_none = snapshot.online, snapshot.worker_count == 0
    return Reading(
        sum(row.ready for row in snapshot.queues),
        sum(row.parked for row in snapshot.queues),
        snapshot.oldest,
        has_none or any(worker.has_heartbeat for worker in online),
        has_none or any(worker.reports_failures for worker in online),
    )
