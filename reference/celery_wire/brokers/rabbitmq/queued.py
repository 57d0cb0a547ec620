"""Dropping some of a queue's messages on RabbitMQ, which shows a message only by delivering it."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import amqp

from celery_wire.brokers.base import DecideQueued, Decision, StopReview
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.messages import from_amqp
from celery_wire.brokers.rabbitmq.publications import Publication, queued_copy
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.deadline import Deadline
from celery_wire.protocol.headers import due_now_headers
from celery_wire.protocol.message import Delivery

logger = logging.getLogger(__name__)

_PAGE = 500
# If nothing arrives for this many seconds, the rest may have gone to other consumers.
_QUIET = 1.0

# A page of messages, each with what is to become of it.
_Decided = list[tuple[Any, Decision]]


def review(
    address: Address, publisher: Publisher, name: str, queue: str, decide: DecideQueued
) -> int:
    """Go through the messages of `name`, which is `queue` or one of its parking queues.

    Those that are kept stay unacknowledged until the end, and then go back in their order. A
    quorum queue could drop them then, at a delivery limit that we cannot read. So there each is
    published again, in the same order. A parking queue would only send them on early.
    """
    if not (count := publisher.on_channel(lambda c: topology.count_messages(c, name))):
        return 0
    with address.reachable():
        connection = address.connect()
        try:
            keeps_by_copy = name == queue and not _is_classic(connection, name)
            pages = _decided(_pages(connection, name, count), queue, decide)
            return _apply(publisher, pages, queue, keeps_by_copy)
        finally:
            connection.shut()


def _decided(pages: Iterable[list[Any]], queue: str, decide: DecideQueued) -> Iterator[_Decided]:
    """Ends with the page on which `decide` raises StopReview."""
    for page in pages:
        decided, has_stopped = [], False
        for message in page:
            try:
                decided.append((message, decide(Delivery(from_amqp(message), queue))))
            except StopReview:
                decided.append((message, Decision.KEEP))
                has_stopped = True
        yield decided
        if has_stopped:
            return


def _apply(publisher: Publisher, pages: Iterable[_Decided], queue: str, keeps_by_copy: bool) -> int:
    """Returns how many messages were not kept."""
    changed, has_priorities = 0, False
    postponed: list[tuple[list[Publication], list[Any]]] = []
    for page in pages:
        changed += sum(decision is not Decision.KEEP for _, decision in page)
        has_priorities |= any(message.properties.get("priority") for message, _ in page)
        leaving = [each for each in page if keeps_by_copy or each[1] is not Decision.KEEP]
        copies = [
            queued_copy(queue, message, due_now_headers() if decision is Decision.REPLAY else {})
            for message, decision in leaving
            if decision in (Decision.REPLAY, Decision.KEEP)
        ]
        settled = [message for message, _ in leaving]
        # With priorities, a copy could be delivered before messages that we have not seen.
        if keeps_by_copy and has_priorities and copies:
            postponed.append((copies, settled))
        else:
            _settle(publisher, copies, settled)
    for copies, settled in postponed:
        _settle(publisher, copies, settled)
    return changed


def _settle(publisher: Publisher, copies: list[Publication], messages: list[Any]) -> None:
    """In a transaction, the acknowledgements reach a quorum queue as one command.

    RabbitMQ holds back a channel's commands beyond a few dozen, and loses them if it closes.
    """
    publisher.publish(copies)
    for message in messages:
        message.channel.basic_ack(message.delivery_tag)
    if messages:
        messages[0].channel.tx_commit()


def _pages(connection: Connection, name: str, count: int) -> Iterator[list[Any]]:
    """Each page has a consumer of its own, as what is kept would use up one consumer's prefetch."""
    channel = connection.open_channel()
    channel.tx_select()
    while count > 0:
        page: list[Any] = []
        wanted = min(count, _PAGE)
        channel.basic_qos(0, wanted, False)
        tag = channel.basic_consume(name, callback=page.append)
        deadline = Deadline(connection.timeout)
        while len(page) < wanted:
            if connection.pump(_QUIET):
                deadline = Deadline(connection.timeout)
            elif _is_empty(channel, name):
                break
            elif not deadline.remaining:
                logger.warning(
                    "Some tasks of %s were left out, since RabbitMQ did not deliver them. "
                    "If the queue has a single active consumer, stop its workers first",
                    name,
                )
                break
        channel.basic_cancel(tag)
        yield page
        count = count - wanted if len(page) == wanted else 0


def _is_empty(channel: Any, name: str) -> bool:
    """A quorum queue that is slow to answer has both counts at 0, though we are a consumer."""
    counts = channel.queue_declare(name, passive=True)
    return bool(counts.consumer_count and not counts.message_count)


def _is_classic(connection: Connection, name: str) -> bool:
    """AMQP has no way to ask, but RabbitMQ names the type when it refuses a stream's argument."""
    channel = connection.open_channel()
    try:
        channel.basic_consume(name, arguments={"x-stream-offset": "next"})
    except amqp.PreconditionFailed as error:
        return str(error).endswith("of queue type rabbit_classic_queue")
    return False
