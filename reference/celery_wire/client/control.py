"""`app.control`: commands to workers, ours and Celery's alike."""

import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from celery_wire.client.base_app import BaseApp
from celery_wire.client.inspection import Inspect
from celery_wire.deadline import Deadline
from celery_wire.errors import ConfigurationError, SendRefused
from celery_wire.protocol.control import requests
from celery_wire.protocol.control.commands import OUR_WORKERS, PAUSE, listed
from celery_wire.protocol.control.requests import Command, ReplyTo, control_exchange, reply_exchange
from celery_wire.protocol.safety.revocation import revocation_of
from celery_wire.protocol.text import brief
from celery_wire.protocol.times import Duration, as_seconds

logger = logging.getLogger(__name__)

# One {node: value} for each worker that answered, or None if no reply was asked for.
Replies = list[dict[str, Any]] | None
Ids = str | Sequence[str]
Nodes = str | Sequence[str] | None


class Addressing(TypedDict, total=False):
    """Options that choose workers by a pattern, and limit the wait for their replies."""

    pattern: str | None
    matcher: str | None
    timeout: Duration
    limit: int | None


class Options(Addressing, total=False):
    """The options that every control command accepts."""

    destination: Nodes
    reply: bool


class Sent(Struct, frozen=True):
    """What came of sending a command."""

    replies: Replies
    # For a revoke, whether the broker took its record. None for any other command.
    is_recorded: bool | None
    # How many workers the broker has passed it to. RabbitMQ tells only if that is none.
    reached: int | None = None


class Control:
    """Sends commands to workers. With `reply=True`, a command returns their replies."""

    def __init__(self, app: BaseApp) -> None:
        self._app = app

    @property
    def is_understood(self) -> bool:
        """Whether the app's workers accept a format in which we can write commands."""
        limits = self._app.limits
        return not limits.foreign or self._app.conf.task_serializer in limits.accept

    def broadcast(
        self,
        command: str,
        arguments: Mapping[str, Any] | None = None,
        destination: Nodes = None,
        pattern: str | None = None,
        matcher: str | None = None,
        reply: bool = False,
        timeout: Duration = 1.0,
        limit: int | None = None,
    ) -> Replies:
        """Send any command, to all workers or to those addressed (CTRL-012, CTRL-013).

        With `reply`, return every reply (CTRL-015) that arrives before `timeout` has passed
        (CTRL-017), `limit` workers have replied, or all of `destination` have (CTRL-018).
        """
        how = destination, pattern, matcher, reply, timeout, limit
        return self.send(command, arguments, *how).replies

    def send(
        self,
        command: str,
        arguments: Mapping[str, Any] | None = None,
        destination: Nodes = None,
        pattern: str | None = None,
        matcher: str | None = None,
        reply: bool = False,
        timeout: Duration = 1.0,
        limit: int | None = None,
    ) -> Sent:
        """Like `broadcast`, and also tells whether a revoke is on record."""
        nodes, timeout = listed(destination) if destination else None, as_seconds(timeout)
        routing_key, ticket = str(uuid.uuid4()), str(uuid.uuid4())
        request = Command(
            command,
            dict(arguments or {}),
            nodes,
            pattern,
            matcher or ("glob" if pattern else None),
            ticket,
            ReplyTo(reply_exchange(self._app.conf.control_exchange).name, routing_key)
            if reply
            else None,
        )
        try:
            request.is_for("")
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        app, expires = self._app, time.time() + timeout
        # Celery's worker exits when it gets a command in a format that it does not accept.
        if not self.is_understood:
            raise ConfigurationError(
                "this app accepts neither json nor msgpack: send its commands with `celery`"
            )
        message = requests.write_command(
            request, app.conf.task_serializer, app.clock.tick(), expires, app.limits
        )
        is_recorded = self._record(request)
        if not reply:
            app.broker.broadcast(control_exchange(app.conf.control_exchange), "", message)
            return Sent(None, is_recorded)
        # The reply queue is bound before the request is sent (CTRL-014), and removed afterwards
        # (CTRL-019).
        with closing(app.broker.listen_for_replies(routing_key, timeout)) as listener:
            reached = app.broker.broadcast(control_exchange(app.conf.control_exchange), "", message)
            deadline = Deadline(timeout)
            replies: list[dict[str, Any]] = []
            while not _complete(replies, nodes, limit) and (remaining := deadline.remaining):
                answers = (
                    requests.read_reply(answer, ticket, app.limits)
                    for answer in listener.receive(remaining)
                )
                replies += filter(None, answers)
        return Sent(replies[:limit], is_recorded, reached)

    def inspect(self, destination: Nodes = None, **options: Unpack[Addressing]) -> Inspect:
        """An object whose methods query these workers, or all workers."""
        return Inspect(partial(self.broadcast, destination=destination, reply=True, **options))

    def ping(self, destination: Nodes = None, **options: Unpack[Addressing]) -> Replies:
        """Return a reply from each worker that is running."""
        return self.broadcast("ping", None, destination, reply=True, **options)

    def revoke(
        self,
        task_id: Ids,
        terminate: bool = False,
        signal: str | int = "SIGTERM",
        **options: Unpack[Options],
    ) -> Replies:
        """Keep tasks from starting. With `terminate`, also stop them if they are running."""
        ids = task_id if isinstance(task_id, str) else list(task_id)
        if not all(isinstance(each, str) and each for each in listed(ids)):
            raise ConfigurationError(f"task ids must be strings, not {brief(listed(ids), 80)}")
        arguments = {"task_id": ids, "terminate": terminate, "signal": signal}
        return self.broadcast("revoke", arguments, **options)

    def terminate(
        self, task_id: Ids, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        """Revoke tasks, and send `signal` to those that are running."""
        return self.revoke(task_id, True, signal, **options)

    def revoke_by_stamped_headers(
        self,
        headers: Mapping[str, Any],
        terminate: bool = False,
        signal: str | int = "SIGTERM",
        **options: Unpack[Options],
    ) -> Replies:
        """Revoke every task that has one of these stamps, given as {name: value or values}."""
        arguments = {"headers": dict(headers), "terminate": terminate, "signal": signal}
        return self.broadcast("revoke_by_stamped_headers", arguments, **options)

    def rate_limit(
        self, task_name: str, rate_limit: str | float | None, **options: Unpack[Options]
    ) -> Replies:
        """Set a task's rate limit in each worker, such as "10/m". 0 or None lifts it."""
        arguments = {"task_name": task_name, "rate_limit": rate_limit}
        return self.broadcast("rate_limit", arguments, **options)

    def time_limit(
        self,
        task_name: str,
        soft: Duration | None = None,
        hard: Duration | None = None,
        **options: Unpack[Options],
    ) -> Replies:
        """Set a task's time limits in seconds, for messages that have none of their own."""
        arguments = {"task_name": task_name, "soft": as_seconds(soft), "hard": as_seconds(hard)}
        return self.broadcast("time_limit", arguments, **options)

    def add_consumer(
        self,
        queue: str,
        exchange: str | None = None,
        exchange_type: str = "direct",
        routing_key: str | None = None,
        **options: Unpack[Options],
    ) -> Replies:
        """Have workers start consuming a queue."""
        arguments = {
            "queue": queue,
            "exchange": exchange,
            "exchange_type": exchange_type,
            "routing_key": routing_key,
        }
        return self.broadcast("add_consumer", arguments, **options)

    def cancel_consumer(self, queue: str, **options: Unpack[Options]) -> Replies:
        """Have workers stop consuming a queue."""
        return self.broadcast("cancel_consumer", {"queue": queue}, **options)

    def pool_grow(self, n: int = 1, **options: Unpack[Options]) -> Replies:
        """Have each worker run `n` more tasks at once."""
        return self.broadcast("pool_grow", {"n": n}, **options)

    def pool_shrink(self, n: int = 1, **options: Unpack[Options]) -> Replies:
        """Have each worker run `n` fewer tasks at once."""
        return self.broadcast("pool_shrink", {"n": n}, **options)

    def pool_restart(
        self, modules: Sequence[str] | None = None, reload: bool = False, **options: Unpack[Options]
    ) -> Replies:
        """Have workers replace their pool processes, after importing or reloading `modules`."""
        return self.broadcast("pool_restart", {"modules": modules, "reload": reload}, **options)

    def autoscale(self, max: int, min: int, **options: Unpack[Options]) -> Replies:
        """Change the range of pool sizes of workers that were started with --autoscale."""
        return self.broadcast("autoscale", {"max": max, "min": min}, **options)

    def enable_events(self, **options: Unpack[Options]) -> Replies:
        """Have workers start sending task events."""
        return self.broadcast("enable_events", **options)

    def disable_events(self, **options: Unpack[Options]) -> Replies:
        """Have workers stop sending task events."""
        return self.broadcast("disable_events", **options)

    def heartbeat(self, **options: Unpack[Options]) -> Replies:
        """Have workers send a heartbeat event now."""
        return self.broadcast("heartbeat", **options)

    def shutdown(self, **options: Unpack[Options]) -> Replies:
        """Have workers finish their running tasks and exit. They do not reply."""
        return self.broadcast("shutdown", **options)

    def purge(self, queues: Sequence[str] | None = None) -> int:
        """Delete the waiting tasks, parked ones too, of these queues or of all the app's."""
        names = self._app.queue_names if queues is None else listed(queues)
        return sum(map(self._app.broker.purge, names))

    def pause(self, queue: str, reply: bool = False, timeout: Duration = 1.0) -> Replies:
        """Keep every celery-wire worker, now and later, from starting this queue's tasks."""
        return self._set_paused(queue, True, reply, timeout)

    def resume(self, queue: str, reply: bool = False, timeout: Duration = 1.0) -> Replies:
        """End the queue's pause."""
        return self._set_paused(queue, False, reply, timeout)

    def _set_paused(self, queue: str, is_paused: bool, reply: bool, timeout: Duration) -> Replies:
        if not isinstance(queue, str) or not queue:
            raise ConfigurationError(f"a queue needs a name, not {brief(queue, 80)}")
        self._app.broker.admin.set_paused(queue, is_paused)
        if not self.is_understood:  # Such workers poll the record.
            return [] if reply else None
        arguments = {"queue": queue, "paused": is_paused}
        return self.broadcast(PAUSE, arguments, OUR_WORKERS, reply=reply, timeout=timeout)

    def _record(self, request: Command) -> bool | None:
        """Store a revoke, in case no worker is running to store it (SAFE-017).

        One that is addressed to some workers is stored too, as each of those would store it.
        """
        if not (revocation := revocation_of(request.method, request.arguments)):
            return None
        try:
            self._app.broker.revocations.record(revocation, time.time())
        except SendRefused as error:  # A permission may be missing. The revoke is still sent.
            logger.warning("The revoke is not on record until a worker receives it: %s", error)
            return False
        return True


def _complete(replies: list[dict[str, Any]], nodes: list[str] | None, limit: int | None) -> bool:
    if limit and len(replies) >= limit:
        return True
    return bool(nodes) and set(nodes or ()) <= {node for reply in replies for node in reply}
