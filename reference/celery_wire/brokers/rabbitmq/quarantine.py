"""Quarantined messages on RabbitMQ (SAFE-019)."""

from contextlib import suppress
from typing import Any

from celery_wire.brokers.base import Decide, Decision
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.frames import PROPERTIES_OFFSET
from celery_wire.brokers.rabbitmq.messages import Incoming, Outgoing, copied_properties, from_amqp
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.errors import EncodeError
from celery_wire.protocol.message import Message
from celery_wire.protocol.safety.headers import LABEL_HEADER
from celery_wire.protocol.safety.quarantine import Label, Quarantined, read_label, write_label


def quarantine_queue(queue: str) -> tuple[str, dict[str, Any]]:
    # A quorum queue would drop a message once it had been looked at twenty times.
    return topology.own_name("quarantine", queue), {"x-queue-type": "classic"}


def quarantined_copy(queue: str, original: Incoming, label: Label) -> Publication:
    fields, copy = write_label(label), None
    if not original.defect:
        with suppress(EncodeError):
            copy = Outgoing.of(original.body, copied_properties(original, {LABEL_HEADER: fields}))
    if copy is None:
        # Properties that cannot be read, or written again, travel in front of the body.
        fields["content_header_size"] = str(len(original.content_header))
        properties = {"application_headers": {LABEL_HEADER: fields}, "delivery_mode": 2}
        copy = Outgoing.of(original.content_header + original.body, properties)
    return Publication.into(*quarantine_queue(queue), copy)


class RabbitQuarantine:
    """Counts, lists, replays and drops quarantined messages."""

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher

    def count(self, queue: str) -> int:
        name = quarantine_queue(queue)[0]
        return self._publisher.on_channel(lambda c: topology.count_messages(c, name)) or 0

    def review(self, queue: str, decide: Decide) -> None:
        if not (count := self.count(queue)):
            return
        with self._address.reachable():
            connection = self._address.connect()
            try:
                channel = connection.open_channel()
                for _ in range(count):
                    if kept := channel.basic_get(quarantine_queue(queue)[0]):
                        self._review_one(queue, kept, decide)
            finally:
                connection.shut()

    def _review_one(self, queue: str, kept: Any, decide: Decide) -> None:
        fields = (kept.properties.get("application_headers") or {}).pop(LABEL_HEADER, {})
        label, body = read_label(fields, f"{queue}-{kept.delivery_tag}"), kept.body or b""
        size = int(fields.get("content_header_size", 0))
        message = Message(body[size:]) if size else from_amqp(kept)
        decision = decide(Quarantined(label, queue, message.body, message))
        if decision is Decision.REPLAY:
            packed = Outgoing(message.body, body[PROPERTIES_OFFSET:size])
            copy = packed if size else Outgoing.of(body, copied_properties(kept, {}))
            self._publisher.publish([Publication("", queue, copy)])
        if decision is not Decision.KEEP:
            kept.channel.basic_ack(kept.delivery_tag)
