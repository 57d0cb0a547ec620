"""A Celery app's queues, routes and schedule, in our terms."""

from collections.abc import Iterator, Mapping
from typing import Any

from celery import schedules
from kombu.transport import native_delayed_delivery
from kombu.transport.base import to_rabbitmq_queue_arguments

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.options import SendOptions
from celery_wire.protocol.routing import Exchange, Queue, Router
from celery_wire.protocol.schedules import crontab

_QUEUE_LIMITS = ("expires", "message_ttl", "max_length", "max_length_bytes", "max_priority")
# For each field of a crontab, how many values `*` stands for.
_CRON_FIELDS = {"minute": 60, "hour": 24, "day_of_week": 7, "day_of_month": 31, "month_of_year": 12}


class CeleryRouter(Router):
    """Asks Celery, so that each queue is declared exactly as the app's producers declare it."""

    def __init__(self, celery: Any) -> None:
        self._celery = celery
        known = [to_queue(queue) for queue in celery.amqp.queues.consume_from.values()]
        super().__init__(known, {}, celery.conf.task_default_queue)

    def queue(self, name: str) -> Queue:
        try:
            return to_queue(self._celery.amqp.queues[name])
        except KeyError:
            raise ConfigurationError(f"queue {name!r} is not among the app's task_queues") from None

    def options_for(self, task_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in options.items() if value is not None}
        routed = self._celery.amqp.router.route(given, task_name)
        names = {
            k: getattr(routed[k], "name", routed[k]) for k in ("queue", "exchange") if k in routed
        }
        return {**routed, **names}


def to_queue(queue: Any) -> Queue:
    if queue.bindings or queue.auto_delete or queue.exclusive or not queue.durable:
        raise ConfigurationError(
            f"task_queues: {queue.name!r} is a broadcast or transient queue, or has several "
            "bindings, and we consume only durable queues with one"
        )
    exchange = queue.exchange
    if queue.binding_arguments or (exchange and (exchange.arguments or exchange.auto_delete)):
        raise ConfigurationError(
            f"task_queues: we cannot declare the binding or the exchange of {queue.name!r}, "
            "as it has arguments or is auto-deleted"
        )
    limits = {name: getattr(queue, name) for name in _QUEUE_LIMITS}
    arguments = to_rabbitmq_queue_arguments(queue.queue_arguments or {}, **limits)
    return Queue(
        queue.name,
        Exchange(exchange.name, exchange.type, exchange.durable) if exchange else Exchange(""),
        queue.routing_key,
        queue_arguments=dict(arguments or {}),
    )


def declare_delayed_delivery(celery: Any) -> None:
    """With quorum queues, Celery's producers send ETA tasks to exchanges that a worker makes."""
    queues = list(celery.amqp.queues.values())
    has_quorum = any((q.queue_arguments or {}).get("x-queue-type") == "quorum" for q in queues)
    routed = [queue for queue in queues if queue.exchange and queue.exchange.type != "direct"]
    with celery.connection_for_write() as connection:
        if has_quorum and routed and connection.transport.driver_type == "amqp":
            kind = celery.conf.broker_native_delayed_delivery_queue_type
            native_delayed_delivery.declare_native_delayed_delivery_exchanges_and_queues(
                connection, kind
            )
            for queue in routed:
                queue(connection.default_channel).declare()
                native_delayed_delivery.bind_queue_to_native_delayed_delivery_exchange(
                    connection, queue
                )


def periodic_entries(celery: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = dict(celery.conf.beat_schedule or {})
    if celery.conf.result_expires and not celery.backend.supports_autoexpire:
        nightly = {"task": "celery.backend_cleanup", "schedule": schedules.crontab("0", "4")}
        entries.setdefault("celery.backend_cleanup", nightly)
    for name, entry in entries.items():
        options = entry.get("options") or {}
        schedule = schedules.maybe_schedule(entry.get("schedule"), entry.get("relative", False))
        yield (
            name,
            {
                "task": entry.get("task"),
                "schedule": _schedule(schedule),
                "args": entry.get("args"),
                "kwargs": entry.get("kwargs"),
                "options": {k: v for k, v in options.items() if k in SendOptions.__annotations__},
            },
        )


def _schedule(given: Any) -> Any:
    """A kind that we do not have is passed on, for beat to refuse by name."""
    if isinstance(given, schedules.crontab):
        values = {name: sorted(getattr(given, name)) for name in _CRON_FIELDS}
        return crontab(
            **{
                name: "*" if len(values[name]) == count else ",".join(map(str, values[name]))
                for name, count in _CRON_FIELDS.items()
            }
        )
    return given.run_every if type(given) is schedules.schedule and not given.relative else given
