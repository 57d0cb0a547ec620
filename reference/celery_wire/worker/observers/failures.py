"""Keeping failed tasks on the broker. It is best effort, and no task waits for it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from celery_wire.brokers.nonblocking import AsyncBroker
from celery_wire.errors import BrokerMisconfigured, BrokerUnavailable, TimeLimitExceeded
from celery_wire.outage import Outage
from celery_wire.protocol.safety.kept import Failure, Label
from celery_wire.protocol.text import brief
from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Disposition
from celery_wire.worker.core.state import Claim

logger = logging.getLogger(__name__)

# While the broker takes none, the oldest are dropped beyond this many bytes.
_BUFFER_BYTES = 2**25
_BATCH_BYTES = 2**19
# About the bytes that a failure takes in memory, besides its body and its traceback.
_OVERHEAD = 4096
_WARNING_INTERVAL = 600


class FailureKeeper:
    """It gets a task once that is acknowledged. One that is quarantined is kept there instead."""

    def __init__(self, broker: AsyncBroker, hostname: str, keeps: Callable[[Claim], bool]) -> None:
        self.dropped = 0
        self._broker = broker
        self._hostname = hostname
        self._keeps = keeps
        self._waiting: deque[Failure] = deque()
        self._bytes = 0
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._is_idle.set()
        self._outage = Outage("broker")
        self._warn_at = 0.0

    def observe(self, report: reports.Report, claim: Claim) -> None:
        if type(report) is not reports.Settled or not _has_failed(claim):
            return
        if report.disposition is Disposition.ACK and self._keeps(claim):
            task = claim.task
            label = Label.new(_exception(claim), time.time(), self._hostname, task.id, task.name)
            traceback = claim.outcome.traceback if claim.outcome else None
            self._waiting.append(failure := Failure(claim.delivery, label, traceback or ""))
            self._bytes += _size(failure)
            while self._bytes > _BUFFER_BYTES and len(self._waiting) > 1:
                self._take()
                self._drop(1, "the broker does not take them as fast as they fail")
            self._has_work.set()
            self._is_idle.clear()

    async def wait_idle(self) -> None:
        await self._is_idle.wait()

    async def send_for_ever(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            by_queue: dict[str, list[Failure]] = {}
            enough = self._bytes - _BATCH_BYTES
            while self._waiting and self._bytes > enough:
                failure = self._take()
                by_queue.setdefault(failure.delivery.queue, []).append(failure)
            await asyncio.gather(*map(self._send, by_queue.values()))
            if not self._waiting:
                self._has_work.clear()
                self._is_idle.set()

    async def _send(self, failures: list[Failure]) -> None:
        while True:
            try:
                for cause in await self._broker.keep_failed(failures):
                    self._drop(1, cause)
                return self._outage.ended()
            except BrokerMisconfigured as error:
                return self._drop(len(failures), error)
            except BrokerUnavailable as error:
                self._outage.failed(BrokerUnavailable(f"failed tasks are not yet kept: {error}"))
                await asyncio.sleep(self._outage.pause)
            except Exception as error:  # Whatever one message causes must not stop the worker.
                return self._drop(len(failures), error)

    def _take(self) -> Failure:
        failure = self._waiting.popleft()
        self._bytes -= _size(failure)
        return failure

    def _drop(self, count: int, cause: object) -> None:
        self.dropped += count
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_INTERVAL
            logger.warning("Some failed tasks are not kept: %s", cause)


def _has_failed(claim: Claim) -> bool:
    if claim.error:
        return isinstance(claim.error, TimeLimitExceeded)
    return claim.outcome is not None and claim.outcome.kind == "failed"


def _exception(claim: Claim) -> str:
    return claim.outcome.summary if claim.outcome and not claim.error else brief(claim.error)


def _size(failure: Failure) -> int:
    return failure.delivery.size + len(failure.traceback) + _OVERHEAD
