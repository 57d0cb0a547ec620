"""`app.events`: sending events, receiving them, and taking snapshots of the monitor state."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from celery_wire.brokers import Listener
from celery_wire.client.base_app import BaseApp
from celery_wire.deadline import Deadline
from celery_wire.errors import BrokerUnavailable, CeleryWireError, EncodeError
from celery_wire.protocol.events import messages
from celery_wire.protocol.events.messages import Event, event_exchange
from celery_wire.protocol.events.monitor_state import State
from celery_wire.protocol.routing import Route
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.times import Duration

logger = logging.getLogger(__name__)

Handlers = Mapping[str, Callable[[Event], object]]

# The seconds that a receiver blocks before it checks `should_stop` or reconnects.
_RECEIVE_TIMEOUT = 0.25


class Receiver:
    """Receives every event that is sent after its creation (EVENT-018). It reconnects by itself."""

    def __init__(self, app: BaseApp, handlers: Handlers | None = None) -> None:
        self._app = app
        self._handlers = handlers or {}
        self._exchange = event_exchange(app.conf.event_exchange)
        self._listener: Listener | None = app.broker.subscribe(self._exchange, "#")
        self._arrived: deque[Event] = deque()
        self.should_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(self, timeout: Duration | None = None) -> Iterator[Event]:
        """Yield events for `timeout` seconds, or until `should_stop` is set."""
        deadline = Deadline(timeout)
        while not self.should_stop and (remaining := deadline.remaining):
            if self._arrived:
                yield self._arrived.popleft()
            else:
                self._receive(min(remaining, _RECEIVE_TIMEOUT))

    def capture(self, limit: int | None = None, timeout: Duration | None = None) -> None:
        """Pass each event to the handler for its type, or else to the handler for "*".

        Returns after `limit` events or `timeout` seconds.
        """
        for count, event in enumerate(self.events(timeout), 1):
            if handler := self._handlers.get(event["type"]) or self._handlers.get("*"):
                handler(event)
            if count == limit:
                return

    def snapshots(
        self,
        callback: Callable[[State], object],
        interval: Duration = 1.0,
        state: State | None = None,
    ) -> None:
        """Call back with a copy of the monitor state every `interval`, until `should_stop`."""
        state = state or State()
        while not self.should_stop:
            for event in self.events(interval):
                state.event(event)
            callback(state.copy())

    def close(self) -> None:
        """Close the subscription."""
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def _receive(self, timeout: float) -> None:
        try:
            self._listener = self._listener or self._app.broker.subscribe(self._exchange, "#")
            arrived = self._listener.receive(timeout)
        except BrokerUnavailable as error:
            if self._listener:
                logger.warning("Missing events until the broker is back: %s", error)
            self.close()
            time.sleep(timeout)
            return
        now = time.time()
        for message in arrived:
            for event in messages.read_events(message, self._app.limits):
                self._arrived.append({**event, "local_received": now})


class Events:
    """Sends this app's events, and creates receivers."""

    State = State
    """The class that builds a picture of tasks and workers from events."""

    def __init__(self, app: BaseApp) -> None:
        self._app = app

    def Receiver(self, handlers: Handlers | None = None) -> Receiver:
        """Start receiving events. `handlers` maps event types to functions, for `capture`."""
        return Receiver(self._app, handlers)

    def make(self, kind: str, hostname: str, **fields: Any) -> Event:
        """Build an event with the current time and the next value of the clock (EVENT-003)."""
        clock = self._app.clock.tick()
        return messages.make_event(kind, hostname, os.getpid(), clock, time.time(), **fields)

    def send(self, kind: str, **fields: Any) -> None:
        """Send one event, of any type, from this process."""
        event = self.make(kind, self._app.message_builder.origin, **fields)
        try:
            written = messages.write_event(event, self._app.limits)
        except EncodeError as error:
            raise EncodeError(f"the event {kind} {error}") from None
        self._app.broker.broadcast(event_exchange(self._app.conf.event_exchange), *written)

    def task_sent(self, task: TaskMessage, route: Route) -> None:
        """Announce a task that has been published (EVENT-011)."""
        where = {"exchange": route.exchange, "routing_key": route.routing_key}
        queue = None if route.exchange else route.routing_key
        try:
            self.send("task-sent", **messages.task_fields(task), **where, queue=queue)
        except CeleryWireError as error:
            # The task was published. A caller that got an error would send it again.
            logger.warning("Could not send task-sent: %s", error)
