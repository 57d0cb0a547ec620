"""A channel of a non-blocking AMQP connection. Each method is sent at once, and none waits."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, Protocol

from amqp import spec
from amqp.serialization import loads

from celery_wire.brokers.rabbitmq import frames
from celery_wire.brokers.rabbitmq.frames import Method
from celery_wire.brokers.rabbitmq.messages import Incoming
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.transport import future_of_no_concern
from celery_wire.errors import SendRefused


class ChannelOwner(Protocol):
    """What a channel needs of its connection."""

    frame_max: int
    channels: dict[int, "Channel"]

    @property
    def is_open(self) -> bool: ...
    def error(self) -> Exception: ...
    def write(self, data: bytes) -> None: ...
    def expect_answer(self) -> None: ...
    def note_answer(self) -> None: ...


class Channel:
    """A method that has a reply returns a future of that reply's payload.

    RabbitMQ handles a channel's methods in order, and closes the channel at the first error. So
    to know that several have succeeded, it is enough to await the last.
    """

    def __init__(self, connection: ChannelOwner, number: int) -> None:
        self.number = number
        # Why the channel can no longer be used: SendRefused, unless the connection was lost.
        self.error: Exception | None = None if connection.is_open else connection.error()
        self.on_message: Callable[[Incoming], None] = lambda _: None
        self.on_return: Callable[[str, str], None] = lambda _, __: None
        # Gets a publication's number, whether all earlier ones are meant too, and ack or nack.
        self.on_confirm: Callable[[int, bool, bool], None] = lambda _, __, ___: None
        # Gets `error`, or the reason why RabbitMQ has cancelled a consumer.
        self.on_error: Callable[[Exception], None] = lambda _: None
        # How many publications RabbitMQ has yet to confirm. The publisher keeps it up to date.
        self.unconfirmed = 0
        self._connection = connection
        self._replies: defaultdict[Method, deque[asyncio.Future[bytes]]] = defaultdict(deque)
        self._unanswered = 0
        self._is_closing = False
        # The consumer tags whose consume or cancel is unanswered, and the frames that wait for one.
        self._changing: set[str] = set()
        self._held_back: deque[tuple[bytes, str | None]] = deque()
        self._delivery: tuple[str, int, bool, str, str] | None = None
        self._content_header = b""
        self._body: list[bytes] = []
        self._missing = 0
        self.call(spec.Channel.Open, "s", "")

    @property
    def awaits_answer(self) -> bool:
        return bool(self._unanswered or self.unconfirmed)

    @property
    def holds_back(self) -> bool:
        return bool(self._held_back and not self.error)

    def send(self, method: Method, layout: str = "", *arguments: Any) -> None:
        self._write(frames.method_frame(self.number, method, layout, arguments))

    def call(
        self, method: Method, layout: str = "", *arguments: Any, consumer_tag: str | None = None
    ) -> asyncio.Future[bytes]:
        future = future_of_no_concern()
        if self.error:
            future.set_exception(self.error)
            return future
        self._write(frames.method_frame(self.number, method, layout, arguments), consumer_tag)
        self._connection.expect_answer()
        # The reply to each method that we use has the next method id.
        self._replies[method[0], method[1] + 1].append(future)
        self._unanswered += 1
        return future

    def close(self) -> asyncio.Future[bytes]:
        closed = self.call(spec.Channel.Close, "BsBB", 200, "", 0, 0)
        self._is_closing = True
        return closed

    def exchange_declare(
        self,
        name: str,
        kind: str,
        durable: bool,
        auto_delete: bool,
        passive: bool = False,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        flags = passive, durable, auto_delete, False, False
        self.call(spec.Exchange.Declare, "BssbbbbbF", 0, name, kind, *flags, arguments or {})

    def queue_declare(
        self,
        name: str,
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: dict[str, Any] | None = None,
    ) -> asyncio.Future[bytes]:
        flags = passive, durable, exclusive, auto_delete, False
        return self.call(spec.Queue.Declare, "BsbbbbbF", 0, name, *flags, arguments or {})

    def queue_bind(
        self, name: str, exchange: str, routing_key: str, arguments: dict[str, Any] | None = None
    ) -> None:
        self.call(spec.Queue.Bind, "BsssbF", 0, name, exchange, routing_key, False, arguments or {})

    def queue_delete(self, name: str) -> asyncio.Future[bytes]:
        return self.call(spec.Queue.Delete, "Bsbbb", 0, name, False, False, False)

    def qos(self, prefetch: int) -> None:
        """The limit is for each consumer that starts later, as RabbitMQ 4.3 has no other."""
        self.call(spec.Basic.Qos, "lBb", 0, min(prefetch, 65535), False)

    def consume(
        self, queue: str, tag: str, arguments: dict[str, Any], no_ack: bool = False
    ) -> asyncio.Future[bytes]:
        flags = False, no_ack, False, False
        return self.call(
            spec.Basic.Consume, "BssbbbbF", 0, queue, tag, *flags, arguments, consumer_tag=tag
        )

    def cancel(self, tag: str) -> asyncio.Future[bytes]:
        return self.call(spec.Basic.Cancel, "sb", tag, False, consumer_tag=tag)

    def ack(self, tag: int, multiple: bool = False) -> None:
        self._write(frames.ack_frame(self.number, tag, multiple))

    def requeue(self, tag: int) -> None:
        """From RabbitMQ 4.3, a reject counts against a delivery limit, and a nack does not."""
        self.send(spec.Basic.Nack, "Lbb", tag, False, True)

    def reject(self, tag: int) -> None:
        """RabbitMQ passes it to its queue's dead-letter exchange, if there is one."""
        self.send(spec.Basic.Reject, "Lb", tag, False)

    def renew_lease(self, queue: str) -> None:
        """Keep a queue from expiring. For a quorum queue only a get or a consumer does that."""
        self.send(spec.Basic.Get, "Bsb", 0, queue, False)
        self.send(spec.Basic.Nack, "Lbb", 0, True, True)

    def publish(self, publication: Publication) -> None:
        exchange, key, message = publication.exchange, publication.routing_key, publication.message
        self._write(frames.publish_frame(self.number, exchange, key, publication.mandatory))
        frame_max = self._connection.frame_max
        for frame in frames.content_frames(self.number, message.written, message.body, frame_max):
            self._write(frame)

    def fail(self, error: Exception) -> None:
        if self.error is None:
            self.error, self._unanswered, self.unconfirmed = error, 0, 0
            for future in (future for waiting in self._replies.values() for future in waiting):
                if not future.done():
                    future.set_exception(error)
            self._replies.clear()
            self.on_error(error)

    def on_frame(self, kind: int, payload: bytes) -> None:
        if kind == frames.METHOD:
            return self._on_method(frames.METHOD_START.unpack_from(payload), payload)
        if kind == frames.CONTENT_HEADER:
            self._content_header = payload
            self._missing = frames.CONTENT_HEADER_START.unpack_from(payload)[2]
        else:
            self._body.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            body, self._body = b"".join(self._body), []
            # The content of a returned message is of no use, and has no `_delivery`.
            if self._delivery and not self.error:
                self.on_message(Incoming(*self._delivery, self._content_header, body))
        return None

    def _write(self, frame: bytes, consumer_tag: str | None = None) -> None:
        if self.error or self._is_closing:
            return
        if self._held_back or consumer_tag:
            self._held_back.append((frame, consumer_tag))
            self._write_held_back()
        else:
            self._connection.write(frame)

    def _write_held_back(self) -> None:
        """RabbitMQ ends the connection if a tag's consume and cancel are in flight together."""
        while self.holds_back and self._held_back[0][1] not in self._changing:
            frame, consumer_tag = self._held_back.popleft()
            self._connection.write(frame)
            if consumer_tag:
                self._changing.add(consumer_tag)

    def _on_method(self, method: Method, payload: bytes) -> None:
        if method == spec.Basic.Deliver:
            self._delivery = frames.read_delivery(payload)
        elif method in (spec.Basic.Ack, spec.Basic.Nack):
            number, multiple = read_fields("Lb", payload)
            self.on_confirm(number, multiple, method == spec.Basic.Ack)
        elif method == spec.Basic.Return:
            self._delivery = None
            self.on_return(*read_fields("Bsss", payload)[2:])
        elif method == spec.Basic.Cancel:
            self.on_error(SendRefused("RabbitMQ has cancelled a consumer, as its queue is gone"))
        elif method == spec.Channel.Close:
            self._connection.write(frames.method_frame(self.number, spec.Channel.CloseOk, "", ()))
            del self._connection.channels[self.number]
            self.fail(SendRefused("RabbitMQ refused: ({}) {}".format(*read_fields("Bs", payload))))
        elif waiting := self._replies.get(method):
            self._unanswered -= 1
            self._connection.note_answer()
            if not (future := waiting.popleft()).done():
                future.set_result(payload)
            if method in (spec.Basic.ConsumeOk, spec.Basic.CancelOk):
                self._changing.discard(read_fields("s", payload)[0])
                self._write_held_back()
            elif method == spec.Channel.CloseOk:
                del self._connection.channels[self.number]
                self.on_error = lambda _: None
                self.fail(SendRefused("the channel is closed"))


def read_fields(layout: str, payload: bytes) -> list[Any]:
    """The first arguments of a method, by py-amqp's letters for their types."""
    return list(loads(layout, payload, frames.METHOD_START.size)[0])
