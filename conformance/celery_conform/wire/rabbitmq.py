"""Queues and exchanges in one RabbitMQ virtual host."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pika
import pika.data
from pika.exceptions import AMQPError, ChannelClosedByBroker, NackError, UnroutableError

from celery_conform.wire.messages import ABSENT, Fields, Message, new_id

PROPERTIES = ("correlation_id", "reply_to", "delivery_mode", "priority", "expiration", "app_id")
NOT_FOUND = 404
# The type of each, and whether it is durable.
STANDARD_EXCHANGES = {
    "celery.pidbox": ("fanout", False),
    "reply.celery.pidbox": ("direct", False),
    "celeryev": ("topic", True),
}


class _Properties(pika.BasicProperties):
    """Adds headers in the field types that pika reads but never writes."""

    def __init__(self, raw_headers: dict[str, bytes], **properties: Any) -> None:
        super().__init__(**properties)
        self._entries = b"".join(
            bytes([len(name)]) + name.encode() + value for name, value in raw_headers.items()
        )

    def encode(self) -> list[bytes]:
        pieces: list[bytes] = []
        pika.data.encode_table(pieces, self.headers)
        table = b"".join(pieces)
        entries = table[4:] + self._entries
        extended = struct.pack(">I", len(entries)) + entries
        return [b"".join(super().encode()).replace(table, extended, 1)]


class RabbitWire:
    """The suite's connection to RabbitMQ. It logs to `traffic` what it sends and receives."""

    def __init__(
        self, url: str, traffic: list[str], count_messages: Callable[[str], int] | None = None
    ) -> None:
        """`count_messages` counts the claimed messages of a queue too, which AMQP cannot."""
        self._count_messages = count_messages or self.waiting
        self._parameters = pika.URLParameters(url)
        self._parameters.heartbeat = 0  # Nothing services the connection between cases.
        self._connection = pika.BlockingConnection(self._parameters)
        self._channel: Any = None
        self._stream_offsets: dict[str, int] = {}
        self.traffic = traffic

    def close(self) -> None:
        with contextlib.suppress(AMQPError):
            self._connection.close()

    def _call(self, method: Callable[[Any], Any], *, may_be_missing: bool = False) -> Any:
        """Calls the method on an open channel.

        A refusal fails the case, since its cause is what the implementation did or did not declare.
        """
        if self._channel is None or self._channel.is_closed:
            self._channel = self._connection.channel()
            self._channel.confirm_delivery()
        try:
            return method(self._channel)
        except ChannelClosedByBroker as refusal:
            if may_be_missing and refusal.reply_code == NOT_FOUND:
                return None
            raise AssertionError(f"the broker to agree, but: {refusal.reply_text}") from None

    def declare(
        self, queue: str, arguments: dict[str, Any] | None = None, *, auto_delete: bool = False
    ) -> None:
        """Fails the case if the queue exists with other flags or arguments."""
        self._call(
            lambda channel: channel.queue_declare(
                queue, durable=True, auto_delete=auto_delete, arguments=arguments
            )
        )

    def delete(self, queue: str) -> None:
        self._call(lambda channel: channel.queue_delete(queue))

    def declare_exchange(self, exchange: str, type: str, *, passive: bool = False) -> None:
        self._call(
            lambda channel: channel.exchange_declare(exchange, type, passive=passive, durable=True)
        )

    def bind(self, queue: str, exchange: str, key: str, type: str = "direct") -> None:
        self.declare_exchange(exchange, type)
        self.declare(queue)
        self._call(lambda channel: channel.queue_bind(queue, exchange, key))

    def declare_standard(self, exchange: str) -> None:
        """Fails the case if this exchange for control or events exists with other flags."""
        type, durable = STANDARD_EXCHANGES.get(exchange, ("direct", False))
        self._call(lambda channel: channel.exchange_declare(exchange, type, durable=durable))

    def has_exchange(self, exchange: str) -> bool:
        found = self._call(
            lambda channel: channel.exchange_declare(exchange, passive=True), may_be_missing=True
        )
        return found is not None

    def broadcast(self, exchange: str, key: str, message: Message) -> None:
        self.declare_standard(exchange)
        # RabbitMQ refuses the copy for a queue that it is deleting, such as a killed worker's.
        with contextlib.suppress(NackError):
            self.publish("", replace(message, exchange=exchange, routing_key=key))

    send_reply = broadcast

    def subscribe(self, exchange: str, key: str = "#") -> Callable[[], Message | None]:
        """Polls for what is sent to the exchange from now on."""
        queue = f"suite.{new_id()}"
        self.declare_standard(exchange)
        self._call(lambda channel: channel.queue_declare(queue, exclusive=True))
        self._call(lambda channel: channel.queue_bind(queue, exchange, key))
        return lambda: self.take(queue)

    expect_replies = subscribe

    def is_bound(self, exchange: str, key: str) -> bool:
        """AMQP cannot list bindings, so this sends an empty message and sees if it comes back."""
        self.declare_standard(exchange)
        try:
            self._call(lambda channel: channel.basic_publish(exchange, key, b"", mandatory=True))
        except UnroutableError:
            return False
        return True

    def _inspect(self, queue: str) -> Any:
        frame = self._call(
            lambda channel: channel.queue_declare(queue, passive=True), may_be_missing=True
        )
        return frame and frame.method

    def exists(self, queue: str) -> bool:
        return self._inspect(queue) is not None

    def consumers(self, queue: str) -> int:
        state = self._inspect(queue)
        return int(state.consumer_count) if state else 0

    def is_consumed(self, queue: str) -> bool:
        return self.consumers(queue) > 0

    def waiting(self, queue: str) -> int:
        state = self._inspect(queue)
        return int(state.message_count) if state else 0

    def unsettled(self, queue: str) -> int:
        return self._count_messages(queue)

    def publish(self, queue: str, message: Message) -> None:
        """Straight to the queue, unless the message names an exchange."""
        exchange, key = message.exchange or "", message.routing_key or queue
        properties = _Properties(
            message.raw_headers,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            headers=None if message.headers is ABSENT else message.headers,
            **{name: message.properties.get(name) for name in PROPERTIES},
        )
        self.traffic.append(f"basic.publish {exchange!r} {key!r} {properties} {message.body!r}")
        self._call(lambda channel: channel.basic_publish(exchange, key, message.body, properties))

    def redeliver(self, queue: str) -> None:
        """Takes every waiting message and requeues it, so that it is marked as redelivered."""

        def take_and_return(channel: Any) -> None:
            while channel.basic_get(queue)[0]:
                pass
            channel.basic_recover(requeue=True)

        self._call(take_and_return)

    def take(self, queue: str) -> Message | None:
        got = self._call(
            lambda channel: channel.basic_get(queue, auto_ack=True), may_be_missing=True
        )
        return self._received(queue, *got) if got and got[0] else None

    def read_stream(self, stream: str) -> list[Message]:
        """Polls for the messages of a stream that earlier calls have not returned."""
        if not self.exists(stream):
            return []
        messages = []
        with pika.BlockingConnection(self._parameters) as connection:
            channel: Any = connection.channel()
            channel.basic_qos(prefetch_count=100)
            start = {"x-stream-offset": self._stream_offsets.get(stream, 0)}
            for delivery in channel.consume(stream, arguments=start, inactivity_timeout=0.2):
                if delivery[0] is None:
                    break
                messages.append(self._received(stream, *delivery))
                self._stream_offsets[stream] = delivery[1].headers["x-stream-offset"] + 1
        return messages

    @contextlib.contextmanager
    def intercept(self, queue: str) -> Iterator[Callable[[], Message | None]]:
        """Polls for what is sent to the queue, as a consumer of higher priority than the worker."""
        # On the shared connection, pika would raise every earlier refusal again while polling.
        with pika.BlockingConnection(self._parameters) as connection:
            caught: list[Message] = []
            connection.channel().basic_consume(
                queue,
                lambda _, *delivery: caught.append(self._received(queue, *delivery)),
                auto_ack=True,
                arguments={"x-priority": 100},
            )

            def poll() -> Message | None:
                connection.process_data_events()
                return caught.pop(0) if caught else None

            yield poll

    def _received(self, queue: str, method: Any, properties: Any, body: bytes) -> Message:
        self.traffic.append(
            f"from the queue {queue!r}: {method.exchange!r} {method.routing_key!r} "
            f"{properties} {body!r}"
        )
        values = {name: getattr(properties, name) for name in PROPERTIES}
        return Message(
            body,
            Fields(properties.headers or {}),
            Fields({name: value for name, value in values.items() if value is not None}),
            properties.content_type,
            properties.content_encoding,
            method.exchange,
            method.routing_key,
        )
