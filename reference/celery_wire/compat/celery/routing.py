"""A Celery app's queues and routes, in our terms."""

from collections.abc import Mapping
from typing import Any

from kombu.transport.base import to_rabbitmq_queue_arguments

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.routing import Binding, Exchange, Queue, Router

_QUEUE_LIMITS = ("expires", "message_ttl", "max_length", "max_length_bytes", "max_priority")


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
    """What kombu would declare for this Queue of its own."""
    limits = {name: getattr(queue, name) for name in _QUEUE_LIMITS}
    arguments = to_rabbitmq_queue_arguments(queue.queue_arguments or {}, **limits)
    bindings = [
        Binding(_to_exchange(each.exchange), each.routing_key or "", each.arguments or None)
        for each in queue.bindings
    ]
    return Queue(
        queue.name,
        _to_exchange(queue.exchange),
        queue.routing_key or "",
        queue_arguments=dict(arguments or {}),
        binding_arguments=queue.binding_arguments or None,
        consumer_arguments=queue.consumer_arguments or None,
        bindings=tuple(sorted(bindings, key=repr)),  # kombu has them in a set.
        durable=bool(queue.durable),
        exclusive=bool(queue.exclusive),
        auto_delete=bool(queue.auto_delete),
        no_declare=bool(queue.no_declare),
        alias=queue.alias,
    )


def _to_exchange(exchange: Any) -> Exchange:
    if exchange is None:
        return Exchange("")
    return Exchange(
        exchange.name,
        exchange.type,
        bool(exchange.durable),
        bool(exchange.auto_delete),
        exchange.arguments or None,
        bool(exchange.no_declare),
        bool(exchange.passive),
    )


def declare_delayed_delivery(celery: Any) -> None:
    """With quorum queues, Celery's producers send ETA tasks to exchanges that a worker makes."""
    if not (kind := celery.conf.get("broker_native_delayed_delivery_queue_type")):
        return  # Celery 5.4 has no such delivery, and its kombu may lack the module.
    from kombu.transport import native_delayed_delivery

    queues = list(celery.amqp.queues.values())
    has_quorum = any((q.queue_arguments or {}).get("x-queue-type") == "quorum" for q in queues)
    routed = [queue for queue in queues if queue.exchange and queue.exchange.type != "direct"]
    with celery.connection_for_write() as connection:
        if has_quorum and routed and connection.transport.driver_type == "amqp":
            native_delayed_delivery.declare_native_delayed_delivery_exchanges_and_queues(
                connection, kind
            )
            # A temporary queue belongs to the connection that consumes it.
            for queue in (each for each in routed if not each.auto_delete):
                queue(connection.default_channel).declare()
                native_delayed_delivery.bind_queue_to_native_delayed_delivery_exchange(
                    connection, queue
                )
