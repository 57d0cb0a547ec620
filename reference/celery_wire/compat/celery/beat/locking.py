"""Doing without the lock, on a broker that Celery's beat can use and our lock cannot."""

import logging
import time
from typing import Any

from celery_wire.beat.lock import Lock
from celery_wire.errors import BrokerBlocked, BrokerMisconfigured, BrokerUnavailable

logger = logging.getLogger(__name__)

# A broker that never takes the lock, such as a RabbitMQ without streams, is given up after this.
_PATIENCE_SECONDS = 30.0
_RETRY_SECONDS = 300.0


class OptionalLock:
    """Grants everything for as long as the broker refuses the lock."""

    def __init__(self, celery: Any, lock: Lock) -> None:
        self._celery = celery
        self.lock = lock
        self.is_used = True
        self._has_worked = False
        self._failing_since: float | None = None
        self._retry_at = 0.0

    def acquire(self) -> bool:
        if time.monotonic() < self._retry_at:
            return True
        try:
            is_held = self.lock.acquire()
        except BrokerUnavailable as error:
            if not self._is_refusal(error):
                raise
            if self.is_used:
                logger.warning("Beat runs without its lock, so run only one. The cause: %s", error)
            self.is_used, self._retry_at = False, time.monotonic() + _RETRY_SECONDS
            return True
        if not self.is_used:
            logger.warning("Beat can use its lock again")
        self.is_used = self._has_worked = True
        return is_held

    def confirm(self, by_writing: bool = False) -> bool:
        try:
            return not self.is_used or self.lock.confirm(by_writing)
        except BrokerUnavailable:
            return False

    def _is_refusal(self, error: BrokerUnavailable) -> bool:
        is_denied = isinstance(error, BrokerMisconfigured)
        if isinstance(error, BrokerBlocked) or (self._has_worked and not is_denied):
            return False
        if not self._celery_can_connect():
            self._failing_since = None
            return False
        self._failing_since = self._failing_since or time.monotonic()
        return is_denied or time.monotonic() - self._failing_since >= _PATIENCE_SECONDS

    def _celery_can_connect(self) -> bool:
        try:
            with self._celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception:  # Each transport has errors of its own.
            return False
        return True
