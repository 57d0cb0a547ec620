"""Ticking one scheduler, so that it sends nothing once the lock is lost."""

from collections.abc import Callable
from typing import Any

from celery import signals

from celery_wire.compat.celery.beat import schedulers
from celery_wire.compat.celery.beat.last_runs import LastRuns
from celery_wire.compat.celery.beat.redbeat import RedBeatLock


class LockLost(BaseException):
    """Ends a tick before its message is sent. Schedulers would catch an Exception, and go on."""


class Ticker:
    """A new scheduler of the service's, which has had its signals.

    `confirm` returns whether the beat may still send. If passed True, it tests that with a write.
    """

    def __init__(self, service: Any, is_embedded: bool, confirm: Callable[[bool], bool]) -> None:
        vars(service).pop("scheduler", None)
        self._scheduler = scheduler = service.scheduler
        self._confirm = confirm
        self._is_connected = False
        self.has_sent = self._has_unsaved_runs = False
        kind = type(scheduler)
        self._is_redbeat = schedulers.comes_from(kind, "redbeat")
        self._own_lock = RedBeatLock(scheduler) if self._is_redbeat and scheduler.lock_key else None
        self.last_runs = (
            None if schedulers.has_own_store(kind) else LastRuns(service.app, scheduler)
        )
        if schedulers.comes_from(kind, "django_celery_beat"):
            schedulers.keep_last_runs_current(scheduler)
        signals.beat_init.send(sender=service)
        if is_embedded:
            signals.beat_embedded_init.send(sender=service)
        service.effective_max_interval = scheduler.max_interval
        # Only now, as a handler of those signals may have patched it.
        self._apply_async, scheduler.apply_async = scheduler.apply_async, self._send_entry

    def has_own_lock(self) -> bool:
        """Take or keep the scheduler's own lock. True if it has none."""
        return not self._own_lock or self._own_lock.acquire()

    def release_own_lock(self) -> None:
        if self._own_lock:
            self._own_lock.release()

    def connect(self) -> None:
        """Raises OperationalError, where a tick would wait for the broker for many minutes."""
        if self._is_connected:
            return
        self._scheduler.connection.ensure_connection(max_retries=0)
        producer = self._scheduler.producer
        publish = producer._publish

        # kombu calls this for each attempt, after all of the app's code that could be slow.
        def publish_if_locked(*args: Any, **kwargs: Any) -> Any:
            self._require_lock()
            self.has_sent = True
            return publish(*args, **kwargs)

        # RedBeat has stored the run by then, so no other beat would send it.
        if not self._is_redbeat:
            producer._publish = publish_if_locked
        self._is_connected = True

    def tick(self) -> float:
        """Returns the seconds until the next. After LockLost, a store's scheduler is stale."""
        scheduler, self.has_sent = self._scheduler, False
        before = dict(scheduler.schedule) if self.last_runs else None
        try:
            interval = scheduler.tick()
        except LockLost:
            if before is not None:
                scheduler.schedule.update(before)
                scheduler._heap = None
            raise
        # A beat that takes over knows only of the runs that are in the store.
        self._has_unsaved_runs |= self.has_sent and not self.last_runs
        if self._has_unsaved_runs or scheduler.should_sync():
            self._has_unsaved_runs = not schedulers.save(scheduler)
        return float(interval or 0)

    def close(self, saving: bool) -> None:
        schedulers.close(self._scheduler, saving)
        self.release_own_lock()

    def _send_entry(self, *args: Any, **kwargs: Any) -> Any:
        self._require_lock()
        if not self.has_own_lock():
            raise LockLost
        self.has_sent = True
        # Celery would save the run even if the message was not sent.
        self._scheduler.should_sync = lambda: False
        try:
            return self._apply_async(*args, **kwargs)
        except Exception:
            # If the broker is at fault, the tick is sent later. Otherwise Celery logs and skips it.
            self._require_lock(by_writing=True)
            raise
        finally:
            del self._scheduler.should_sync

    def _require_lock(self, by_writing: bool = False) -> None:
        if not self._confirm(by_writing):
            raise LockLost
