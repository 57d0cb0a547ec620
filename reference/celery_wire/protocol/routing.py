"""Queues, exchanges, and which of them a task goes to (spec chapter 6)."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.message import Delivery, Message


class Exchange(Struct, frozen=True):
    """An exchange, which routes a message to the queues that are bound to it.

    Attributes:
        name: The empty name is the default exchange, which routes by a queue's name.
        type: How it matches a message against its bindings.
        durable: Whether it outlasts a restart of RabbitMQ.
        auto_delete: Whether RabbitMQ deletes it when its last binding has gone.
        arguments: Those of its declaration, such as `alternate-exchange`.
        no_declare: Someone else declares it.
        passive: Someone else declares it, and it is an error if they have not.
    """

    name: str
    type: Literal["direct", "topic", "fanout", "headers"] = "direct"
    durable: bool = True
    auto_delete: bool = False
    arguments: dict[str, Any] | None = None
    no_declare: bool = False
    passive: bool = False


class Binding(Struct, frozen=True):
    """Which of an exchange's messages a queue gets.

    Attributes:
        exchange: Where the messages are published.
        routing_key: The key that they must have. For a topic exchange it is a pattern.
        arguments: For a headers exchange, the headers that they must have.
    """

    exchange: Exchange
    routing_key: str = ""
    arguments: dict[str, Any] | None = None


class Queue(Struct, frozen=True):
    """A queue of tasks, for the setting `task_queues`.

    Attributes:
        name: What `queue=` and the worker's `-Q` call it.
        exchange: The exchange that it is bound to. The default is a direct one of the same name.
        routing_key: The key of that binding. The default is the queue's name.
        max_priority: On RabbitMQ, the highest priority that a classic queue tells apart.
        type: Its type on RabbitMQ.
        queue_arguments: Further arguments of its declaration, such as `x-max-length`.
        binding_arguments: Those of the binding to `exchange`.
        consumer_arguments: Those with which a worker consumes it, such as `x-priority`.
        bindings: Bindings besides the one to `exchange`.
        durable: Whether it outlasts a restart of RabbitMQ.
        exclusive: Whether only the connection that declares it may use it.
        auto_delete: Whether RabbitMQ deletes it when its last consumer has gone.
        no_declare: Someone else declares it, with its exchanges and bindings.
        alias: A second name, which `inspect active_queues` shows.
    """

    name: str
    exchange: Exchange | None = None
    routing_key: str | None = None
    max_priority: int | None = None
    type: Literal["classic", "quorum"] = "classic"
    queue_arguments: dict[str, Any] = {}
    binding_arguments: dict[str, Any] | None = None
    consumer_arguments: dict[str, Any] | None = None
    bindings: tuple[Binding, ...] = ()
    durable: bool = True
    exclusive: bool = False
    auto_delete: bool = False
    no_declare: bool = False
    alias: str | None = None

    @property
    def bound_exchange(self) -> Exchange:
        return self.exchange or Exchange(self.name)

    @property
    def binding_key(self) -> str:
        return self.name if self.routing_key is None else self.routing_key

    @property
    def all_bindings(self) -> list[Binding]:
        """Without that to the default exchange, which every queue has."""
        first = Binding(self.bound_exchange, self.binding_key, self.binding_arguments)
        return [binding for binding in (first, *self.bindings) if binding.exchange.name]

    @property
    def is_temporary(self) -> bool:
        """Whether RabbitMQ deletes it when its last consumer has gone."""
        return self.exclusive or self.auto_delete

    @property
    def is_broadcast(self) -> bool:
        """Whether it is of the kind through which each worker gets its own copy of a task."""
        return self.is_temporary and self.bound_exchange.type == "fanout"

    @property
    def arguments(self) -> dict[str, Any]:
        """Only the configured arguments, as RabbitMQ refuses a declaration that differs.

        See AMQP-005, AMQP-012 and ROUTE-010.
        """
        arguments = dict(self.queue_arguments)
        if self.max_priority is not None:
            arguments["x-max-priority"] = self.max_priority
        if self.type == "quorum":
            arguments["x-queue-type"] = "quorum"
        return arguments


_CUT_OFF = "celery-wire.cut-off."


def cut_off_queue(queue: str) -> Queue:
    """The queue that receives an at-most-once task if its worker is lost (SAFE-008).

    Celery's workers never consume it, so they cannot start the task again.
    """
    return Queue(_CUT_OFF + queue, Exchange(""))


def is_cut_off_queue(name: str) -> bool:
    return name.startswith(_CUT_OFF)


def from_its_queue(delivery: Delivery) -> Delivery:
    """Give a delivery from a cut-off queue the name of the task's own queue, and flag it."""
    if not delivery.queue.startswith(_CUT_OFF):
        return delivery
    queue = delivery.queue.removeprefix(_CUT_OFF)
    return structs.replace(delivery, queue=queue, redelivered=True, cut_off=True)


class Route(Struct, frozen=True):
    """Where a message is published, and the queues that must exist first."""

    exchange: str
    routing_key: str
    declare: tuple[Queue, ...] = ()
    # Whether it is an error for the message to reach no queue.
    mandatory: bool = True
    # For a reply: the seconds after which Redis drops a list that nobody reads.
    lifetime: int | None = None

    @classmethod
    def to(cls, queue: Queue) -> "Route":
        return cls("", queue.name, () if queue.is_temporary else (queue,))


class Send(Struct, frozen=True):
    """A message and its route: everything that a broker needs to publish it."""

    route: Route
    message: Message


class Router:
    """Chooses a route from a call's options, then the task's, then `task_routes`."""

    def __init__(
        self, queues: Iterable[Queue], routes: Mapping[str, Mapping[str, Any]], default_queue: str
    ) -> None:
        self.queues = {queue.name: queue for queue in queues}
        self._routes = routes
        self._default_queue = default_queue

    def queue(self, name: str) -> Queue:
        """The configured queue of this name, or else one with the defaults."""
        return self.queues.get(name) or Queue(name)

    def options_for(self, task_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` over those of the first entry in `task_routes` that matches."""
        if not self._routes:
            return dict(options)
        routed = self._routes.get(task_name) or next(
            (route for glob, route in self._routes.items() if fnmatch.fnmatchcase(task_name, glob)),
            {},
        )
        return merge_options(routed, options)

    def route(self, options: Mapping[str, Any]) -> Route:
        """The route for a call's merged options (ROUTE-001, ROUTE-003, ROUTE-004)."""
        queue, exchange, key = (options.get(name) for name in DESTINATION_OPTIONS)
        exchange = exchange.name if isinstance(exchange, Exchange) else exchange
        if queue is None and exchange == "" and key:
            return Route.to(self.queue(key))
        if queue is None and exchange:
            return self._through(exchange, key or "")
        if not isinstance(queue, Queue):
            queue = self.queue(self._default_queue if queue is None else queue)
        if not isinstance(queue.name, str) or not queue.name:
            raise ConfigurationError(f"a queue needs a name, not {queue.name!r}")
        if not exchange and key in (None, queue.binding_key) and not queue.is_broadcast:
            return Route.to(queue)
        name = exchange or queue.bound_exchange.name
        return self._through(name, queue.binding_key if key is None else key, queue)

    def _through(self, exchange: str, key: str, *named: Queue) -> Route:
        known = {queue.name: queue for queue in (self.queue(self._default_queue), *named)}
        # A temporary queue that a producer declared would have no consumer, and so never end.
        bound = [
            queue
            for queue in (self.queues | known).values()
            if not queue.is_temporary
            and any(b.exchange.name == exchange for b in queue.all_bindings)
        ]
        return Route(exchange, key, tuple(bound))


DESTINATION_OPTIONS = ("queue", "exchange", "routing_key")


def merge_options(weaker: Mapping[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sets of options, where `stronger` wins.

    If it has a queue or an exchange, none of the destination options of `weaker` are kept.
    """
    given = {name: value for name, value in stronger.items() if value is not None}
    if "queue" in given or "exchange" in given:
        weaker = {name: value for name, value in weaker.items() if name not in DESTINATION_OPTIONS}
    return {**weaker, **given}


def topic_pattern(binding_key: str) -> str:
    """The regular expression that is stored with a topic binding on Redis (ROUTE-007)."""
    wildcards = {"*": r"[^\.]+", "#": ".*?"}
    words = (wildcards.get(word) or re.escape(word) for word in binding_key.split("."))
    return "^" + r"\.".join(words) + "$"
