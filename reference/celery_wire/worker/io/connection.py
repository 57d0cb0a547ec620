"""Keeping the consumer connected and subscribed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from celery_wire.brokers import Consumer
from celery_wire.errors import BrokerUnavailable, CeleryWireError
from celery_wire.outage import Outage
from celery_wire.protocol.routing import Queue, cut_off_queue


class Link:
    def __init__(
        self,
        consumer: Consumer,
        startup_timeout: float,
        on_connected: Callable[[], None],
        on_lost: Callable[[], None],
        watch_cut_off: bool,
    ) -> None:
        self.consumer = consumer
        self.up = False
        self.queues: list[Queue] = []
        self.prefetch = 0
        self._startup_timeout: float | None = startup_timeout
        self._on_connected = on_connected
        self._on_lost = on_lost
        self._watch_cut_off = watch_cut_off
        self._outage = Outage("broker")

    def subscribe(self, queues: Sequence[Queue], prefetch: int) -> None:
        if self.up:
            with self.guarded():
                self._subscribe(queues, prefetch)
        self.queues, self.prefetch = list(queues), prefetch

    def _subscribe(self, queues: Sequence[Queue], prefetch: int) -> None:
        cut_off = [cut_off_queue(queue.name) for queue in queues if self._watch_cut_off]
        self.consumer.subscribe([*queues, *cut_off], prefetch)

    def reconnect(self) -> bool:
        """Try to connect, if it is time to. Returns whether a new connection was made."""
        if self.up or self._outage.pause:
            return False
        with self.guarded():
            self.consumer.connect()
            self._on_connected()
            self._subscribe(self.queues, self.prefetch)
            self.up, self._startup_timeout = True, None
            self._outage.ended()
        return self.up

    def waiting(self) -> tuple[list[int], float]:
        """The descriptors to wait on, and for how many seconds at most."""
        if self.up:
            with self.guarded():
                descriptors = [socket.fileno() for socket in self.consumer.sockets()]
                return descriptors, self.consumer.wake_at() - time.time()
        return [], self._outage.pause

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except CeleryWireError as error:
            # At the start, or in answer to a command, a refusal is for someone to hear of.
            if not isinstance(error, BrokerUnavailable) and (self.up or self._startup_timeout):
                raise
            # A broker that has never answered is more likely misnamed than away.
            if self._startup_timeout is not None and self._outage.seconds >= self._startup_timeout:
                raise
            self.up = False
            self._outage.failed(error)
            self._on_lost()
