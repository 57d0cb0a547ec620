"""Sending the worker's events. They are best effort, and never hold up a task."""

import logging
import os
import platform
import time
from collections import deque
from collections.abc import Callable
from importlib.metadata import version

from celery_wire.client.app import App
from celery_wire.errors import BrokerUnavailable, CeleryWireError
from celery_wire.protocol.events import messages
from celery_wire.protocol.events.messages import EVENT_EXCHANGE, HEARTBEAT_INTERVAL, Event
from celery_wire.protocol.message import Message
from celery_wire.worker.core.actions import Report

logger = logging.getLogger(__name__)

# Task events wait this many seconds for others to share a message with.
_BATCH_DELAY = 0.02
_BATCH_SIZE = 200
# During an outage, the oldest are dropped beyond this many.
_BUFFER_SIZE = 10_000
_RETRY_PAUSE = 2.0
_TASK_EVENTS = ("received", "started", "succeeded", "failed", "retried", "rejected", "revoked")


class Emitter:
    def __init__(self, app: App, hostname: str, load: Callable[[], tuple[int, int]]) -> None:
        """`load` tells how many tasks are running, and how many have been started."""
        self.task_events = app.conf.worker_send_task_events
        self._app = app
        self._hostname = hostname
        self._load = load
        self._version = version("celery-wire")
        self._waiting: deque[Event] = deque(maxlen=_BUFFER_SIZE)
        self._flush_at = self._heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL

    def task_event(self, report: Report) -> None:
        if not (self.task_events and report.kind in _TASK_EVENTS):
            return
        task = report.job.task
        fields = messages.task_fields(task) if report.kind == "received" else {"uuid": task.id}
        if not self._waiting:
            self._flush_at = time.monotonic() + _BATCH_DELAY
        kind = f"task-{report.kind}"
        self._waiting.append(self._app.events.make(kind, self._hostname, **fields, **report.fields))

    def worker_event(self, kind: str) -> None:
        active, processed = self._load()
        self._heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL
        # Earlier task events go first, so that the clock rises in the order of sending.
        if self._flush():
            event = self._app.events.make(
                f"worker-{kind}",
                self._hostname,
                freq=HEARTBEAT_INTERVAL,
                active=active,
                processed=processed,
                loadavg=[round(load, 2) for load in os.getloadavg()],
                sw_ident="celery-wire",
                sw_ver=self._version,
                sw_sys=platform.system(),
            )
            self._send(*messages.write_event(event))

    def seconds_to_work(self) -> float:
        flush_at = self._flush_at if self._waiting else self._heartbeat_at
        return min(flush_at, self._heartbeat_at) - time.monotonic()

    def work(self) -> None:
        now = time.monotonic()
        if now >= self._heartbeat_at:
            self.worker_event("heartbeat")
        elif self._waiting and now >= self._flush_at:
            self._flush()

    def _flush(self) -> bool:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH_SIZE))]
            if not self._send(*messages.write_batch(batch)):
                self._waiting.extendleft(reversed(batch))
                return False
        return True

    def _send(self, routing_key: str, message: Message) -> bool:
        """False if it is worth sending again."""
        try:
            self._app.broker.broadcast(EVENT_EXCHANGE, routing_key, message)
        except BrokerUnavailable:
            self._flush_at = self._heartbeat_at = time.monotonic() + _RETRY_PAUSE
            return False
        except CeleryWireError as error:
            logger.warning("Dropping events: %s", error)
        return True
