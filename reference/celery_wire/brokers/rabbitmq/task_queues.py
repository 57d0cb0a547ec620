"""Declaring the queues that a worker consumes, and what their arguments mean for consuming."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import NO_TRANSIENT_QUEUES, TRANSIENT_ADVICE, is_lasting
from celery_wire.errors import BrokerUnavailable, ConfigurationError, SendRefused
from celery_wire.protocol.routing import Queue, cut_off_queue, is_cut_off_queue


class TaskQueues:
    """The names of the declared queues that need special treatment."""

    def __init__(self, address: Address) -> None:
        self.quorum: set[str] = set()
        self.single_active: set[str] = set()
        # Their delivery limits leave no room for a requeue.
        self.without_requeue: set[str] = set()
        # They end with their last consumer. Nothing is declared for them that would outlast it.
        self.temporary: set[str] = set()
        self.broadcast: set[str] = set()
        # We bind them to no exchange, so nothing shows that we have the right to write to them.
        self.unbound: set[str] = set()
        self.consumer_arguments: dict[str, dict[str, Any]] = {}
        # Cut-off queues that RabbitMQ has refused on this connection, or that are not wanted.
        self.refused: set[str] = set()
        # The cut-off queues of temporary queues.
        self._unwanted: set[str] = set()
        self._address = address

    @property
    def lacks_cut_off_queue(self) -> bool:
        """Whether a lasting queue has none, so that its tasks' start records would be dropped."""
        return not self.refused <= self._unwanted

    async def declare(self, connection: AsyncConnection, queues: Sequence[Queue]) -> str | None:
        """Returns why the cut-off queues are refused, if they are. Tasks run without those."""
        # The cut-off queue of a quorum queue is one too. A classic one would be lost with its node.
        replicated = {cut_off_queue(queue.name).name for queue in queues if _is_quorum(queue)}
        typed = [structs.replace(q, type="quorum") if q.name in replicated else q for q in queues]
        try:
            for queue in queues:
                await self._check(connection, queue)
            await self._declare(connection, [q for q in typed if not is_cut_off_queue(q.name)])
        except SendRefused as error:
            if not is_lasting(error):
                raise self._address.unavailable(str(error)) from None
            cause = str(error).removeprefix("RabbitMQ refused: ")
            raise ConfigurationError(f"RabbitMQ refuses a queue: {cause}") from None
        self._unwanted = {cut_off_queue(name).name for name in self.temporary}
        self.refused |= self._unwanted
        typed = [queue for queue in typed if queue.name not in self._unwanted]
        try:
            await self._declare(connection, [q for q in typed if is_cut_off_queue(q.name)])
        except SendRefused as error:
            self.refused |= {queue.name for queue in queues if is_cut_off_queue(queue.name)}
            return str(error)
        return None

    async def _check(self, connection: AsyncConnection, queue: Queue) -> None:
        """Find out what would otherwise end the consumer's connection."""
        if queue.no_declare:
            channel = connection.channel()
            channel.queue_declare(queue.name, passive=True)
            try:
                await channel.close()
            except SendRefused as error:
                if "NOT_FOUND - no queue" in str(error):
                    raise ConfigurationError(f"no_declare is set, but {error}") from None
        elif not (queue.durable or queue.exclusive):
            other = await connect(self._address)
            try:
                topology.declare_without_bindings(channel := other.channel(), queue)
                await channel.close()
            except BrokerUnavailable as error:
                if NO_TRANSIENT_QUEUES not in str(error):
                    raise
                raise ConfigurationError(f"queue {queue.name!r}: {TRANSIENT_ADVICE}") from None
            finally:
                await other.close()

    async def _declare(self, connection: AsyncConnection, queues: Sequence[Queue]) -> None:
        channel = connection.channel()
        for queue in queues:
            topology.declare_task_queue(channel, queue)
            if is_cut_off_queue(queue.name):
                topology.bind_cut_off_queue(channel, queue.name)
                # This tries the right to read it. A refused consumer would end the connection.
                channel.renew_lease(queue.name)
            self.consumer_arguments[queue.name] = queue.consumer_arguments or {}
            if queue.is_temporary:
                self.temporary.add(queue.name)
            elif queue.no_declare or not (queue.all_bindings or is_cut_off_queue(queue.name)):
                self.unbound.add(queue.name)
            if queue.is_broadcast:
                self.broadcast.add(queue.name)
            if _is_quorum(queue):
                self.quorum.add(queue.name)
            if queue.arguments.get("x-single-active-consumer"):
                self.single_active.add(queue.name)
            if queue.arguments.get("x-delivery-limit") in (0, 1):
                self.without_requeue.add(queue.name)
        await channel.close()


def _is_quorum(queue: Queue) -> bool:
    return bool(queue.arguments.get("x-queue-type") == "quorum")
