"""The queues that are paused, kept in a stream on RabbitMQ."""

from contextlib import suppress
from typing import Literal

import amqp
import msgspec
from msgspec import Struct

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Connection
from celery_wire.brokers.rabbitmq.publications import Publication, stream_record
from celery_wire.brokers.rabbitmq.stream_reader import read_stream
from celery_wire.errors import SendRefused


class _Record(Struct):
    """The latest record of a queue counts."""

    version: Literal[1]
    queue: str
    paused: bool


def pause_record(queue: str, is_paused: bool) -> Publication:
    body = msgspec.json.encode(_Record(1, queue, is_paused))
    return stream_record(topology.PAUSED_STREAM, body, content_type="application/json")


def read_paused(connection: Connection) -> set[str]:
    latest = {}
    try:
        messages = list(read_stream(connection, topology.PAUSED_STREAM[0]))
    except amqp.AccessRefused as error:
        raise SendRefused(f"RabbitMQ refused: {error}") from None
    for message in messages:
        with suppress(msgspec.DecodeError, UnicodeError):
            record = msgspec.json.decode(message.body or b"", type=_Record)
            latest[record.queue] = record.paused
    return {queue for queue, is_paused in latest.items() if is_paused}
