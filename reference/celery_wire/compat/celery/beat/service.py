"""The loop of a Celery app's beat, in place of `celery.beat.Service.start`.

A scheduler with a store of its own, such as a database, is run by one leader, which keeps the lock.
Any other scheduler runs in every beat. That takes the lock for each tick, and shares its last runs
through the broker, so beats with different entries all get their turn.
"""

import logging
import socket
import sys
import time
from contextlib import suppress
from functools import cached_property
from typing import Any

from celery import beat
from kombu.exceptions import OperationalError

from celery_wire.beat.base import BeatOptions, NextRun
from celery_wire.beat.identity import beat_name
from celery_wire.beat.lock import Lock
from celery_wire.client.app import App
from celery_wire.compat.celery.beat import listing, schedulers
from celery_wire.compat.celery.beat.identity import store_id
from celery_wire.compat.celery.beat.locking import OptionalLock
from celery_wire.compat.celery.beat.ticker import LockLost, Ticker
from celery_wire.errors import BrokerUnavailable
from celery_wire.outage import Outage

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
# Between attempts at a lock that is held only for a tick.
_CONTESTED_PAUSE = 0.1
# The lock is kept for a tick that is due this soon. Celery wakes 10 ms early.
_SOON = 0.02
# So that the records of the entries are kept.
_LONGEST_SLEEP = 3600.0
_LONGEST_PAUSE_AFTER_FAILURE = 30.0
# As Celery's beat sets it.
_SOCKET_TIMEOUT = 30


class CeleryBeat:
    """The Beat interface. It runs none of the app's code until it is used."""

    def __init__(self, celery: Any, app: App, options: BeatOptions) -> None:
        self._celery = celery
        self._app = app
        self._options = options
        self._lock: OptionalLock | None = None
        self._ticker: Ticker | None = None
        # The lock's term in which the ticker was made, or None if that was while standing by.
        self._term: int | None = None
        self._has_started = False
        self._leads: bool | None = None
        self._work_at = self._tick_at = self._failure_pause = 0.0
        self._outage = Outage("broker")
        self._pidbox: Any = None

    @cached_property
    def _kind(self) -> Any:
        return schedulers.scheduler_class(self._celery, self._options)

    @cached_property
    def _service(self) -> Any:
        return schedulers.make_service(self._celery, self._kind, self._options)

    def describe(self) -> str:
        return f"scheduler {self._kind.__module__}.{self._kind.__qualname__}"

    def next_runs(self) -> list[NextRun]:
        return listing.next_runs(self._celery, self._app, self._kind, self._options)

    def seconds_to_work(self) -> float:
        return max(self._work_at - time.monotonic(), self._outage.pause)

    def work(self) -> None:
        """Raises only if the scheduler cannot start, and then not within a worker."""
        if self.seconds_to_work() > 0:
            return
        self._work_at = time.monotonic() + _POLL_SECONDS
        try:
            self._lock = self._lock or self._prepare()
            with self._lock.lock.kept():
                self._work(self._lock)
        except (BrokerUnavailable, OperationalError) as error:
            self._outage.failed(error)
        except Exception:
            if not (self._has_started or self._options.is_embedded):
                raise
            self._recover()
        else:
            self._outage.ended()

    def close(self) -> None:
        self._close_ticker()
        if self._lock:
            self._lock.lock.close()
        if self._pidbox:
            self._pidbox.stop()

    def _prepare(self) -> OptionalLock:
        self._celery.set_current()  # For this thread.
        if not self._options.is_embedded:
            socket.setdefaulttimeout(_SOCKET_TIMEOUT)
        name = beat_name(self._app)
        if schedulers.has_own_store(self._kind):
            name += f".{store_id(self._celery, self._kind)}"
        return OptionalLock(self._celery, Lock(self._app.broker.beat_store(name)))

    def _work(self, lock: OptionalLock) -> None:
        if self._service._is_shutdown.is_set():  # The app has called `Service.stop`.
            if not self._options.is_embedded:
                raise SystemExit
            return self._close_ticker()
        # A beat that stands by is healthy too, to Celery's answer to a ping.
        self._service._last_tick = time.monotonic()
        if schedulers.has_own_store(self._kind):
            self._lead_or_stand_by(lock)
        else:
            self._take_turn(lock)

    def _lead_or_stand_by(self, lock: OptionalLock) -> None:
        is_held = False
        try:
            is_held = lock.acquire()
        finally:
            if is_held and self._term != lock.lock.term:
                self._close_ticker()  # Another beat may have run since it read its entries.
            if not self._ticker and (is_held or not self._has_started):
                self._start(lock)
                self._term = lock.lock.term if is_held else None
        if self._ticker and not is_held and self._leads:
            self._ticker.release_own_lock()
        self._log_role(leads := is_held and self._start(lock).has_own_lock())
        if leads and self._tick_at <= time.monotonic():
            try:
                self._tick(self._start(lock))
            except LockLost:
                self._term = None

    def _take_turn(self, lock: OptionalLock) -> None:
        ticker = self._start(lock)
        assert ticker.last_runs
        if self._tick_at > time.monotonic():
            self._work_at = min(self._work_at, self._tick_at)
            return lock.lock.watch() if lock.is_used else None
        if not lock.acquire():
            self._work_at = time.monotonic() + _CONTESTED_PAUSE
            return
        if lock.is_used:
            ticker.last_runs.merge(lock.lock.entries)
        with suppress(LockLost):
            is_done = self._tick(ticker) > _SOON
            # If the write fails, it is repeated with the next tick, which then comes at once.
            tick_at, self._tick_at = self._tick_at, 0.0
            needs_write = lock.is_used and (is_done or ticker.has_sent)
            if not needs_write or lock.lock.write(ticker.last_runs.merge, release=is_done):
                self._tick_at = tick_at

    def _start(self, lock: OptionalLock) -> Ticker:
        """Returns the ticker, which it makes if there is none."""
        if not self._ticker:
            self._ticker = Ticker(self._service, self._options.is_embedded, lock.confirm)
            self._tick_at, self._has_started = 0.0, True
            if getattr(self._service, "remote_control", False) and not self._pidbox:
                self._pidbox = beat.BeatPidbox(self._service)
                self._pidbox.start()
        return self._ticker

    def _tick(self, ticker: Ticker) -> float:
        ticker.connect()
        interval = min(ticker.tick(), _LONGEST_SLEEP)
        self._tick_at, self._failure_pause = time.monotonic() + interval, 0.0
        self._work_at = min(self._work_at, self._tick_at)
        return interval

    def _recover(self) -> None:
        """Where Celery's beat would exit, make way for another beat and start again."""
        self._failure_pause = min(2 * self._failure_pause or 1, _LONGEST_PAUSE_AFTER_FAILURE)
        logger.exception(
            "Beat's scheduler has failed. It starts again in %g s", self._failure_pause
        )
        self._close_ticker()
        if self._lock:
            self._lock.lock.close()
        self._lock = self._term = self._leads = None
        if database := sys.modules.get("django.db"):
            with suppress(Exception):
                database.connections.close_all()
        self._work_at = time.monotonic() + self._failure_pause

    def _close_ticker(self) -> None:
        ticker, self._ticker = self._ticker, None
        if ticker and self._lock:
            is_current = self._term == self._lock.lock.term
            ticker.close(saving=bool(ticker.last_runs) or (is_current and self._lock.confirm()))

    def _log_role(self, leads: bool) -> None:
        if leads != self._leads:
            logger.info("Beat leads" if leads else "Beat stands by: another one leads")
        self._leads = leads
