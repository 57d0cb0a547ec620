"""A kombu producer that gives the messages that follow a task to its Outbox.

It takes each one below Celery's routing, serialisation and publish signals.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import amqp
from kombu import entity, messaging, pools
from kombu.exceptions import OperationalError
from kombu.utils.collections import eqhash
from redis.exceptions import ResponseError

from celery_wire.brokers.rabbitmq import errors as rabbitmq_errors
from celery_wire.brokers.redis import replies
from celery_wire.compat.celery import routing
from celery_wire.compat.celery.backend_outages import describe
from celery_wire.compat.celery.outbox import EXTRA_TYPES, Outbox
from celery_wire.errors import BrokerUnavailable, ConfigurationError, EncodeError
from celery_wire.outage import Outage
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Queue, Route, Send
from celery_wire.protocol.task import check_headers
from celery_wire.worker.pool.child.base import time_limits_paused

_KombuProducer: Any = messaging.Producer
_MESSAGE_FIELDS = ("correlation_id", "reply_to", "delivery_mode")
_AMQP_PROPERTIES = frozenset(name for name, _ in amqp.Message.PROPERTIES)
_LONGEST_EXPIRATION = 10 * 365 * 86_400_000  # In milliseconds.
_PLAIN_TYPES = (str, int, float, bool, type(None), *EXTRA_TYPES)

# The Celery app, while it sends what follows a task. At other times a send is the app's own.
_sender: ContextVar[Any] = ContextVar("sender", default=None)
_outage = Outage("broker")


@contextmanager
def sending(celery: Any) -> Iterator[None]:
    token = _sender.set(celery)
    try:
        yield
    finally:
        _sender.reset(token)


def start_sending(celery: Any) -> None:
    """As `sending`, where no one call of Celery's has all the sends in it."""
    _sender.set(celery)


def stop_sending() -> None:
    _sender.set(None)


def is_sending() -> bool:
    return _sender.get() is not None and Outbox.current() is not None


class Producer(_KombuProducer):  # type: ignore[misc]
    """Outside `sending`, and for any other app's broker, it is kombu's producer."""

    def publish(self, *args: Any, **kwargs: Any) -> Any:
        outbox = self._outbox()
        is_event = any(isinstance(each, entity.Exchange) for each in kwargs.get("declare") or ())
        if not outbox:
            return super().publish(*args, **kwargs)
        if not is_event:
            return super().publish(*args, **kwargs | {"retry": False})
        # The `task-sent` event, whose loss must not fail the task.
        if not outbox.unsent:
            with time_limits_paused(), sending(None), suppress(*_broker_errors(self.connection)):
                super().publish(*args, **kwargs)
        return None

    def _publish(self, *arguments: Any) -> Any:
        if not (outbox := self._outbox()):
            return super()._publish(*arguments)
        is_amqp = self.connection.transport.driver_type == "amqp"
        if is_amqp:
            _drop_distant_expiration(arguments[5])
        if send := _as_send(is_amqp, *arguments[:11]):
            return outbox.put(send)
        with time_limits_paused():
            return _publish_and_wait(_sender.get(), arguments[:11])

    def _outbox(self) -> Outbox | None:
        celery = _sender.get()
        is_ours = celery is not None and eqhash(self.connection) == eqhash(celery.pool.connection)
        return Outbox.current() if is_ours else None


def _drop_distant_expiration(properties: dict[str, Any]) -> None:
    """RabbitMQ would refuse the message. Its `expires` header still applies (AMQP-016)."""
    if int(properties.get("expiration") or 0) > _LONGEST_EXPIRATION:
        del properties["expiration"]


def _as_send(
    is_amqp: bool,
    body: bytes | str,
    priority: Any,
    content_type: str,
    content_encoding: str,
    headers: dict[str, Any],
    properties: dict[str, Any],
    routing_key: str,
    mandatory: bool,
    _immediate: bool,
    exchange: str,
    declare: list[Any],
) -> Send | None:
    """None if our own publisher could not put it on the wire as kombu would."""
    # Celery passes on each option that it does not use. Redis keeps them all.
    others = {
        name: value
        for name, value in properties.items()
        if name not in _MESSAGE_FIELDS and (name in _AMQP_PROPERTIES or not is_amqp)
    }
    ids = properties.get("correlation_id"), properties.get("reply_to")
    if not _is_plain([headers, others, ids]) or not isinstance(priority, int | None):
        return None
    message = Message(
        body.encode(content_encoding or "utf-8") if isinstance(body, str) else body,
        content_type,
        content_encoding,
        dict(headers),  # Celery gives the original to the handlers of `after_task_publish`.
        *ids,
        # RabbitMQ can tell a message that has no priority from one that has 0.
        priority if is_amqp else priority or 0,  # type: ignore[arg-type]
        persistent=properties.get("delivery_mode") != 1,
        properties=others,
    )
    try:
        queues = tuple(_declared(each, is_amqp) for each in declare if not each.no_declare)
        # If its queue has been deleted, the publisher then declares it again.
        mandatory = mandatory or bool(queues and not exchange)
        check_headers(message)
        return Send(Route(exchange, routing_key, queues, mandatory), message)
    except (ConfigurationError, EncodeError):
        return None


def _declared(theirs: Any, is_amqp: bool) -> Queue:
    if isinstance(theirs, entity.Queue) and not theirs.on_declared:
        queue = routing.to_queue(theirs)
        exchanges = [binding.exchange for binding in queue.all_bindings]
        kinds = ("direct", "topic", "fanout", "headers") if is_amqp else ("direct", "topic")
        is_known = all(each.type in kinds and not each.auto_delete for each in exchanges)
        # Our publisher declares a queue once. kombu declares a temporary one with each message,
        # and on Redis renews a queue's lifetime.
        lasts = not queue.is_temporary and (is_amqp or "x-expires" not in queue.arguments)
        if is_known and lasts and queue.durable:
            return queue
    raise ConfigurationError(f"only kombu can declare {theirs!r}")


def _is_plain(value: Any) -> bool:
    """The main process must not unpickle any class of the app's."""
    if type(value) is dict:
        return all(type(name) is str and _is_plain(each) for name, each in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN_TYPES


def _publish_and_wait(celery: Any, arguments: tuple[Any, ...]) -> None:
    """Publish from this process, through kombu, until the broker has confirmed the message."""
    exchange = arguments[9]
    confirming = celery.connection_for_write(transport_options={"confirm_publish": True})
    while True:
        with pools.producers[confirming].acquire(block=True) as producer:
            try:
                _KombuProducer._publish(producer, *arguments)
            except _broker_errors(confirming) as error:
                producer.connection.collect()  # After READONLY, a new one finds the new primary.
                if _is_refusal(error, exchange):
                    raise
                _outage.failed(BrokerUnavailable(f"cannot publish: {describe(error)}"))
            else:
                return _outage.ended()
        time.sleep(_outage.pause)


def _broker_errors(connection: Any) -> tuple[type[Exception], ...]:
    kinds = *connection.connection_errors, *connection.channel_errors
    return OperationalError, amqp.exceptions.MessageNacked, *kinds


def _is_refusal(error: Exception, exchange: str) -> bool:
    """Whether sending the message again would not help."""
    if isinstance(error, ResponseError):
        return replies.kind_of(error) in (replies.Kind.REFUSED, replies.Kind.KEY_DENIED)
    if isinstance(error, amqp.exceptions.MessageNacked):
        return bool(exchange)  # Each attempt would reach all its queues that are not full.
    is_from_rabbitmq = isinstance(error, amqp.AMQPError)
    return is_from_rabbitmq and rabbitmq_errors.kind_of(error) is rabbitmq_errors.Kind.REFUSED
