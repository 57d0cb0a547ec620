"""Checking a RabbitMQ user's permissions, and the queues that exist, without changing any.

AMQP cannot ask for a permission. But RabbitMQ checks it before anything else, so each is tried with
a method that has no effect: a declaration that is not valid, or the removal of an absent binding.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import amqp

from celery_wire.brokers.findings import Finding
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import NO_TRANSIENT_QUEUES, TRANSIENT_ADVICE
from celery_wire.brokers.rabbitmq.parking_queues import PARKING_STEPS, ParkingQueue
from celery_wire.brokers.rabbitmq.record_queues import RecordQueues
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.control.requests import control_exchange, reply_exchange
from celery_wire.protocol.routing import Exchange, Queue, cut_off_queue
from celery_wire.settings import Settings

_Right = Literal["configure", "write", "read"]
_Need = tuple[_Right, str]

_ALL: tuple[_Right, ...] = ("configure", "write", "read")
# The name by which permissions know the default exchange.
_DEFAULT_EXCHANGE = "amq.default"


def diagnose_broker(
    subject: str, url: str, settings: Settings, queues: Sequence[Queue], reads: bool, writes: bool
) -> list[Finding]:
    address = Address(url, settings.broker_timeout)
    findings = []
    try:
        with address.reachable():
            connection = address.connect()
            try:
                findings.append(Finding(subject, "ok", f"{address.location} is reachable"))
                probe = _Probe(connection.open_channel())
                findings += _permissions(
                    f"{subject} permissions", probe, settings, queues, reads, writes
                )
                for queue in queues if reads else ():
                    findings.append(_declaration(address, probe, queue))
            finally:
                connection.shut()
    except BrokerUnavailable as error:
        findings.append(Finding(subject, "error", str(error)))
    return findings


class _Probe:
    """Tries methods on one channel, which py-amqp opens again after each refusal."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._absent_key = f"celery-wire.check.{uuid.uuid4().hex}"
        # A name that the user may write, which a test of the right to read another needs.
        self._writable: str | None = None

    def refusal(self, method: Callable[[Any], object]) -> str:
        """RabbitMQ's text, which is empty if it has refused nothing."""
        try:
            method(self._channel)
        except amqp.ChannelError as error:
            return str(error.reply_text)
        return ""

    def denies(self, right: _Right, name: str) -> bool:
        """Permissions go by name, whether it is a queue's or an exchange's."""
        if right == "configure":
            invalid = {"x-message-ttl": "not a number"}
            refusal = self.refusal(lambda c: c.queue_declare(name, durable=True, arguments=invalid))
            return refusal.startswith("ACCESS_REFUSED")
        # Unbinding needs the right to write to the queue, and then that to read from the exchange.
        queue = name if right == "write" else self._writable or name
        refusal = self.refusal(lambda c: c.queue_unbind(queue, name, self._absent_key))
        if "access to queue" in refusal:
            return right == "write"
        self._writable = queue
        return right == "read" and "access to exchange" in refusal


def _permissions(
    subject: str,
    probe: _Probe,
    settings: Settings,
    queues: Sequence[Queue],
    reads: bool,
    writes: bool,
) -> list[Finding]:
    groups: list[tuple[Literal["warning", "error"], str, list[_Need]]] = []
    requests = control_exchange(settings.control_exchange).name
    if reads:
        inbox = f"{uuid.uuid4()}.{requests}"
        # A worker falls back on a name of Celery's form.
        if not any(probe.denies(right, f"celery-wire.{inbox}") for right in _ALL):
            inbox = f"celery-wire.{inbox}"
        control: list[_Need] = [*_all_of(inbox), ("configure", requests), ("read", requests)]
        groups += [
            (
                "error",
                "a worker cannot consume",
                [n for queue in queues for n in _to_consume(queue)],
            ),
            ("error", "a worker cannot receive control commands", control),
            ("warning", "parking, quarantine or a record does not work", list(_own_names(queues))),
        ]
    if writes:
        replies, events = reply_exchange(settings.control_exchange).name, settings.event_exchange
        groups += [
            (
                "error",
                "a worker cannot find its peers",
                [("configure", requests), ("write", requests)],
            ),
            ("warning", "retries and next tasks cannot be sent", [("write", _DEFAULT_EXCHANGE)]),
            ("warning", "control commands get no answer", [("write", replies)]),
            ("warning", "no event is sent", [("configure", events), ("write", events)]),
        ]
    findings = []
    for level, effect, needs in groups:
        if denied := [need for need in dict.fromkeys(needs) if probe.denies(*need)]:
            named = ", ".join(f"{right} {name!r}" for right, name in denied[:3])
            more = f", and {len(denied) - 3} more" if denied[3:] else ""
            findings.append(Finding(subject, level, f"{effect}: the user may not {named}{more}"))
    return findings or [Finding(subject, "ok", "the user has all that a worker needs")]


def _all_of(name: str) -> list[_Need]:
    return [(right, name) for right in _ALL]


def _to_consume(queue: Queue) -> Iterator[_Need]:
    if not queue.no_declare:
        yield "configure", queue.name
        for binding in queue.all_bindings:
            if topology.is_ours_to_declare(binding.exchange) and not binding.exchange.passive:
                yield "configure", binding.exchange.name
            yield "write", queue.name
            yield "read", binding.exchange.name
        if (dead_letters := queue.arguments.get("x-dead-letter-exchange")) is not None:
            yield "write", dead_letters or _DEFAULT_EXCHANGE
    yield "read", queue.name


def _own_names(queues: Sequence[Queue]) -> Iterator[_Need]:
    records = RecordQueues()
    names = [topology.OWN_EXCHANGE.name, topology.CUT_OFF_EXCHANGE, records.running, records.grace]
    names += [name for name, _ in topology.STREAMS]
    for queue in queues:
        names.append(topology.own_name("quarantined", queue.name))
        if not queue.is_temporary:
            names += [
                cut_off_queue(queue.name).name,
                ParkingQueue(queue.name, PARKING_STEPS[0]).name,
            ]
    for name in names:
        yield from _all_of(name)
    yield "write", _DEFAULT_EXCHANGE  # Parking queues dead-letter through it.


def _declaration(address: Address, probe: _Probe, queue: Queue) -> Finding:
    """Declaring what exists changes nothing, and fails if the arguments differ."""
    found = partial(Finding, f"queue {queue.name}")
    absence = probe.refusal(lambda channel: channel.queue_declare(queue.name, passive=True))
    if absence.startswith("RESOURCE_LOCKED"):
        return found("warning", "it is exclusive to another connection, which has to end first")
    if queue.no_declare:
        if absence.startswith("NOT_FOUND"):
            return found("error", "it does not exist, and no_declare is set")
        return found("ok", "no_declare is set, so a worker takes it as it is")
    if not (queue.durable or queue.exclusive) and _refuses_transient_queues(address):
        return found("error", TRANSIENT_ADVICE)
    refusals = [_exchange_refusal(probe, binding.exchange) for binding in queue.all_bindings]
    if not absence:
        refusals.append(probe.refusal(partial(topology.declare_without_bindings, queue=queue)))
    if refusal := next(filter(None, refusals), None):
        return found("error", f"RabbitMQ refuses its declaration: {refusal}")
    if absence and not absence.startswith("NOT_FOUND - no queue"):
        return found("warning", f"RabbitMQ does not say whether it exists: {absence}")
    return found("ok", "a worker will create it" if absence else "it exists, as it is declared")


def _exchange_refusal(probe: _Probe, exchange: Exchange) -> str:
    absence = probe.refusal(
        lambda c: c.exchange_declare(exchange.name, exchange.type, passive=True)
    )
    if not absence:
        return probe.refusal(partial(topology.declare_exchange, exchange=exchange))
    will_be_created = topology.is_ours_to_declare(exchange) and not exchange.passive
    return absence if absence.startswith("NOT_FOUND") and not will_be_created else ""


def _refuses_transient_queues(address: Address) -> bool:
    """On a connection of its own, which the refusal ends. The queue expires if we are killed."""
    connection = address.connect()
    name = f"celery-wire.check.{uuid.uuid4().hex}"
    try:
        channel = connection.open_channel()
        channel.queue_declare(name, arguments={"x-expires": 10_000, "x-queue-type": "classic"})
        channel.queue_delete(name)
    except amqp.AMQPError as error:
        return NO_TRANSIENT_QUEUES in str(error)
    finally:
        connection.shut()
    return False
