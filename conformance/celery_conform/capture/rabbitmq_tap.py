"""Watches a virtual host through an exclusive queue, which is deleted when the tap ends."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import unquote, urlsplit

import pika
import pika.exceptions

from celery_conform.capture.model import Capture, CaptureError, Finding, Kind, as_object
from celery_conform.capture.parsing import from_amqp

Binding = tuple[str, str]

LIMITS = (
    "Tasks, rpc results and control replies show only while the firehose is on "
    "(rabbitmqctl trace_on -p VHOST), or through --bind. "
    "Not shown: what was sent before now, and who takes a message."
)
FIREHOSE = "amq.rabbitmq.trace"
_USUAL: list[Binding] = [(FIREHOSE, "publish.#"), ("celeryev", "#"), ("celery.pidbox", "")]
# A tap that falls behind loses its oldest copies, and does not fill the broker.
_BOUNDS = {"x-max-length": 10_000, "x-max-length-bytes": 64 * 2**20}
_BIND_INTERVAL = 5
_NOT_FOUND = 404


def watch(
    url: str, stop: Event, announce: Callable[[str], None], bindings: Sequence[Binding]
) -> Generator[tuple[str, Callable[[], Capture]], None, None]:
    try:
        parameters = pika.URLParameters(url)
    except (TypeError, ValueError) as error:
        raise CaptureError(f"the URL has a wrong option: {error}") from None
    # Celery reads amqp://host// as the virtual host "/", and pika does not.
    parameters.virtual_host = unquote(urlsplit(url).path[1:]) or "/"
    connection: Any = None
    try:
        connection = pika.BlockingConnection(parameters)
        channel = connection.channel()
        channel.basic_qos(prefetch_count=100)
        queue = channel.queue_declare("", exclusive=True, arguments=_BOUNDS).method.queue
        waiting, notes = _bind(connection, queue, [*_USUAL, *bindings])
        notes += [f"The exchange {name} does not exist yet." for name, _ in waiting]
        announce(" ".join([LIMITS, *notes]))
        last_try = time.monotonic()
        for method, properties, data in channel.consume(queue, inactivity_timeout=1):
            if stop.is_set():
                return
            if waiting and time.monotonic() - last_try > _BIND_INTERVAL:
                waiting, _ = _bind(connection, queue, waiting)
                last_try = time.monotonic()
            if method is not None:
                channel.basic_ack(method.delivery_tag)
                if observation := _observation(queue, method, properties, data):
                    yield observation
        raise CaptureError("the tap's queue was deleted")
    except (pika.exceptions.AMQPError, OSError) as error:
        raise CaptureError(repr(error)) from None
    finally:
        if connection is not None:
            with suppress(pika.exceptions.AMQPError):
                connection.close()


def _bind(connection: Any, queue: str, bindings: list[Binding]) -> tuple[list[Binding], list[str]]:
    """Returns the bindings whose exchange does not exist yet, and a note for each refused one.

    The tap does not declare a missing exchange, because the exchange would outlive it.
    """
    waiting, refusals = [], []
    for exchange, key in bindings:
        channel = connection.channel()
        try:
            channel.queue_bind(queue, exchange, key)
            channel.close()
        except pika.exceptions.ChannelClosedByBroker as error:
            with suppress(pika.exceptions.ChannelClosedByBroker):
                connection.process_data_events()  # pika 1.5 raises it once more.
            if error.reply_code == _NOT_FOUND:
                waiting.append((exchange, key))
            else:
                refusals.append(f"Cannot watch {exchange}: {error.reply_text}.")
    return waiting, refusals


def _observation(
    own_queue: str, method: Any, basic: Any, data: bytes
) -> tuple[str, Callable[[], Capture]] | None:
    properties = {name: value for name, value in vars(basic).items() if value is not None}
    exchange, key, is_routed = method.exchange, method.routing_key, True
    if exchange == FIREHOSE:
        trace = as_object(basic.headers)
        queues = trace.get("routed_queues", [])
        if own_queue in queues:  # The tap also receives the original, so skip the trace.
            return None
        properties = as_object(trace.get("properties"))
        exchange, key = trace.get("exchange_name", ""), trace.get("routing_keys", [""])[0]
        is_routed = bool(queues)
    place = f"{exchange or '(default)'} {key}".rstrip()
    return place, partial(_open, data, properties, str(exchange), str(key), is_routed)


def _open(
    data: bytes, properties: dict[str, Any], exchange: str, key: str, is_routed: bool
) -> Capture:
    otherwise: Kind = "task" if key == "celery" else "other"
    capture = from_amqp(data, properties, exchange, key, otherwise)
    if capture.kind == "task" and not is_routed:
        capture.findings.append(Finding("routing_key", "leads to no queue", "AMQP-004"))
    return capture
