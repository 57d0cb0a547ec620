"""Sending the worker's events (spec chapter 10). They are best effort, and delay no task."""

import asyncio
import itertools
import logging
import os
import platform
from collections import deque
from importlib.metadata import version
from typing import NoReturn

from msgspec import structs

from celery_wire.brokers.nonblocking import AsyncBroker
from celery_wire.client.app import App
from celery_wire.errors import BrokerUnavailable, CeleryWireError
from celery_wire.protocol.events import messages
from celery_wire.protocol.events.messages import Event
from celery_wire.protocol.intake import for_display
from celery_wire.worker.core import reports
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim

logger = logging.getLogger(__name__)

# Task events wait this many seconds for others to share a message with.
_BATCH_DELAY = 0.02
_BATCH_SIZE = 200
# During an outage, the oldest are dropped beyond this many.
_BUFFER_SIZE = 10_000
_RETRY_PAUSE = 2.0
_VERSION = version("celery-wire")
_TYPES: dict[type[reports.Report], str] = {
    reports.Received: "task-received",
    reports.Started: "task-started",
    reports.Succeeded: "task-succeeded",
    reports.Failed: "task-failed",
    reports.Retried: "task-retried",
    reports.Rejected: "task-rejected",
    reports.Revoked: "task-revoked",
}


class EventSender:
    """Events go out in the order in which they were made, so their clock rises (EVENT-003)."""

    def __init__(
        self, app: App, broker: AsyncBroker, core: Core, hostname: str, interval: float
    ) -> None:
        self.task_events = app.conf.worker_send_task_events
        self.pid = os.getpid()
        self._app = app
        self._broker = broker
        self._exchange = messages.event_exchange(app.conf.event_exchange)
        self._core = core
        self._hostname = hostname
        self._interval = interval
        self._waiting: deque[Event] = deque(maxlen=_BUFFER_SIZE)
        self._has_events = asyncio.Event()
        self._sending = asyncio.Lock()
        # For heartbeats, so that a dashboard has these without task events.
        self._failed = 0
        self._longest_wait: float | None = None

    def task_event(self, report: reports.Report, claim: Claim) -> None:
        if type(report) is reports.Started:
            if (since := claim.task.waits_since) and claim.started_at:
                self._longest_wait = max(self._longest_wait or 0.0, claim.started_at - since)
        elif type(report) is reports.Failed:
            self._failed += 1
        if not (self.task_events and (kind := _TYPES.get(type(report)))):
            return
        task = claim.task
        if (policy := self._core.policies.get(task.name)) and not policy.sends_events:
            return
        if type(report) is not reports.Received:
            fields = {"uuid": task.id, **structs.asdict(report)}
        elif task.argsrepr and task.kwargsrepr:
            fields = messages.task_fields(task)
        else:
            fields = messages.task_fields(for_display(claim.delivery, task, self._app.limits))
        self._add(self._app.events.make(kind, self._hostname, **fields))

    def worker_event(self, kind: str) -> None:
        event = self._app.events.make(
            f"worker-{kind}",
            self._hostname,
            freq=self._interval,
            active=len(self._core.running),
            processed=self._core.starts.total(),
            failed=self._failed,
            longest_wait=self._longest_wait,
            loadavg=[round(load, 2) for load in os.getloadavg()],
            sw_ident="celery-wire",
            sw_ver=_VERSION,
            sw_sys=platform.system(),
        )
        self._longest_wait = None
        self._add(event)

    async def send_for_ever(self) -> NoReturn:
        while True:
            await self._has_events.wait()
            await asyncio.sleep(_BATCH_DELAY)
            if not await self.flush():
                await asyncio.sleep(_RETRY_PAUSE)

    async def heartbeat_for_ever(self) -> NoReturn:
        """EVENT-013"""
        while True:
            await asyncio.sleep(self._interval)
            self.worker_event("heartbeat")

    async def flush(self) -> bool:
        """False if the broker is unreachable. Task events are then kept for the next time."""
        async with self._sending:
            self._has_events.clear()
            batches = _batches(list(self._waiting))
            self._waiting.clear()
            were_sent = await asyncio.gather(*map(self._send, batches))
        failed = [batch for batch, was_sent in zip(batches, were_sent, strict=True) if not was_sent]
        kept = [event for batch in failed for event in batch if _is_of_a_task(event)]
        if kept:
            self._waiting = deque([*kept, *self._waiting], _BUFFER_SIZE)
            self._has_events.set()
        return not failed

    def _add(self, event: Event) -> None:
        event["pid"] = self.pid
        self._waiting.append(event)
        self._has_events.set()

    async def _send(self, batch: list[Event]) -> bool:
        """False if it is worth sending again."""
        try:
            is_of_tasks = _is_of_a_task(batch[0])
            written = messages.write_batch(batch) if is_of_tasks else messages.write_event(batch[0])
            await self._broker.broadcast(self._exchange, *written)
        except BrokerUnavailable:
            return False
        except CeleryWireError as error:
            logger.warning("Dropping events: %s", error)
        return True


def _is_of_a_task(event: Event) -> bool:
    return bool(event["type"].startswith("task-"))


def _batches(events: list[Event]) -> list[list[Event]]:
    """Task events that follow each other share a message. A worker event has one to itself."""
    batches = []
    for is_of_tasks, group in itertools.groupby(events, _is_of_a_task):
        size, run = _BATCH_SIZE if is_of_tasks else 1, list(group)
        batches += [run[first : first + size] for first in range(0, len(run), size)]
    return batches
