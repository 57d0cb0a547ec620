"""`app.control`: commands to workers, ours and Celery's alike."""

import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypedDict, Unpack

from celery_wire.client.base_app import BaseApp
from celery_wire.client.inspection import Inspect
from celery_wire.deadline import Deadline
from celery_wire.errors import ConfigurationError, SendRefused
from celery_wire.protocol.control import requests
from celery_wire.protocol.control.commands import listed, stamp_values
from celery_wire.protocol.control.requests import CONTROL_EXCHANGE, REPLY_EXCHANGE, Command, ReplyTo
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.text import brief

logger = logging.getLogger(__name__)

# One {node: value} for each worker that answered, or None if no reply was asked for.
Replies = list[dict[str, Any]] | None
Ids = str | Sequence[str]
Nodes = str | Sequence[str] | None


class Addressing(TypedDict, total=False):
    pattern: str | None
    matcher: str | None
    timeout: float
    limit: int | None


class Options(Addressing, total=False):
    destination: Nodes
    reply: bool


class Control:
    def __init__(self, app: BaseApp) -> None:
        self._app = app

    def broadcast(
        self,
        command: str,
        arguments: Mapping[str, Any] | None = None,
        destination: Nodes = None,
        pattern: str | None = None,
        matcher: str | None = None,
        reply: bool = False,
        timeout: float = 1.0,
        limit: int | None = None,
    ) -> Replies:
        """With `reply`, wait for `limit` answers, or all of `destination`, or for `timeout`."""
        nodes = listed(destination) if destination else None
        routing_key, ticket = str(uuid.uuid4()), str(uuid.uuid4())
        request = Command(
            command,
            dict(arguments or {}),
            nodes,
            pattern,
            matcher or ("glob" if pattern else None),
            ticket,
            ReplyTo(REPLY_EXCHANGE.name, routing_key) if reply else None,
        )
        try:
            request.is_for("")
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        app, expires = self._app, time.time() + timeout
        message = requests.write_command(
            request, app.conf.task_serializer, app.clock.tick(), expires
        )
        if not reply:
            app.broker.broadcast(CONTROL_EXCHANGE, "", message)
            return None
        with closing(app.broker.listen_for_replies(routing_key, timeout)) as listener:
            app.broker.broadcast(CONTROL_EXCHANGE, "", message)
            deadline = Deadline(timeout)
            replies: list[dict[str, Any]] = []
            while not _complete(replies, nodes, limit) and (remaining := deadline.remaining):
                answers = (
                    requests.read_reply(answer, ticket, app.limits)
                    for answer in listener.receive(remaining)
                )
                replies += filter(None, answers)
        return replies[:limit]

    def inspect(self, destination: Nodes = None, **options: Unpack[Addressing]) -> Inspect:
        return Inspect(partial(self.broadcast, destination=destination, reply=True, **options))

    def ping(self, destination: Nodes = None, **options: Unpack[Addressing]) -> Replies:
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
        self._record(Revocation(listed(ids)), options)
        arguments = {"task_id": ids, "terminate": terminate, "signal": signal}
        return self.broadcast("revoke", arguments, **options)

    def terminate(
        self, task_id: Ids, signal: str | int = "SIGTERM", **options: Unpack[Options]
    ) -> Replies:
        return self.revoke(task_id, True, signal, **options)

    def revoke_by_stamped_headers(
        self,
        headers: Mapping[str, Any],
        terminate: bool = False,
        signal: str | int = "SIGTERM",
        **options: Unpack[Options],
    ) -> Replies:
        self._record(Revocation(stamps=stamp_values(dict(headers))), options)
        arguments = {"headers": dict(headers), "terminate": terminate, "signal": signal}
        return self.broadcast("revoke_by_stamped_headers", arguments, **options)

    def rate_limit(
        self, task_name: str, rate_limit: str | float | None, **options: Unpack[Options]
    ) -> Replies:
        arguments = {"task_name": task_name, "rate_limit": rate_limit}
        return self.broadcast("rate_limit", arguments, **options)

    def time_limit(
        self,
        task_name: str,
        soft: float | None = None,
        hard: float | None = None,
        **options: Unpack[Options],
    ) -> Replies:
        arguments = {"task_name": task_name, "soft": soft, "hard": hard}
        return self.broadcast("time_limit", arguments, **options)

    def add_consumer(
        self,
        queue: str,
        exchange: str | None = None,
        exchange_type: str = "direct",
        routing_key: str | None = None,
        **options: Unpack[Options],
    ) -> Replies:
        arguments = {
            "queue": queue,
            "exchange": exchange,
            "exchange_type": exchange_type,
            "routing_key": routing_key,
        }
        return self.broadcast("add_consumer", arguments, **options)

    def cancel_consumer(self, queue: str, **options: Unpack[Options]) -> Replies:
        return self.broadcast("cancel_consumer", {"queue": queue}, **options)

    def pool_grow(self, n: int = 1, **options: Unpack[Options]) -> Replies:
        return self.broadcast("pool_grow", {"n": n}, **options)

    def pool_shrink(self, n: int = 1, **options: Unpack[Options]) -> Replies:
        return self.broadcast("pool_shrink", {"n": n}, **options)

    def pool_restart(
        self, modules: Sequence[str] | None = None, reload: bool = False, **options: Unpack[Options]
    ) -> Replies:
        return self.broadcast("pool_restart", {"modules": modules, "reload": reload}, **options)

    def autoscale(self, max: int, min: int, **options: Unpack[Options]) -> Replies:
        return self.broadcast("autoscale", {"max": max, "min": min}, **options)

    def enable_events(self, **options: Unpack[Options]) -> Replies:
        return self.broadcast("enable_events", **options)

    def disable_events(self, **options: Unpack[Options]) -> Replies:
        return self.broadcast("disable_events", **options)

    def heartbeat(self, **options: Unpack[Options]) -> Replies:
        return self.broadcast("heartbeat", **options)

    def shutdown(self, **options: Unpack[Options]) -> Replies:
        return self.broadcast("shutdown", **options)

    def purge(self, queues: Sequence[str] | None = None) -> int:
        """Delete the waiting tasks, parked ones too, of these queues or of all the app's."""
        names = self._app.queue_names if queues is None else listed(queues)
        return sum(map(self._app.broker.purge, names))

    def _record(self, revocation: Revocation, options: Options) -> None:
        """Workers record what they hear, but none may be running."""
        if not all(isinstance(task_id, str) and task_id for task_id in revocation.ids):
            raise ConfigurationError(f"task ids must be strings, not {brief(revocation.ids, 80)}")
        try:
            if not (options.get("destination") or options.get("pattern")):
                self._app.broker.revocations.record(revocation, time.time())
        except SendRefused as error:  # Such as for want of a permission. Workers must still hear.
            logger.warning("The revoke is not on record until a worker hears it: %s", error)


def _complete(replies: list[dict[str, Any]], nodes: list[str] | None, limit: int | None) -> bool:
    if limit and len(replies) >= limit:
        return True
    return bool(nodes) and set(nodes or ()) <= {node for reply in replies for node in reply}
