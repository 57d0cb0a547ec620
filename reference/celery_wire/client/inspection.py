"""`app.control.inspect()`: questions to workers."""

from collections.abc import Callable
from typing import Any

from celery_wire.protocol.control.commands import listed

# Each node's answer, or None if none answered.
Answers = dict[str, Any] | None


class Inspect:
    def __init__(
        self, broadcast: Callable[[str, dict[str, Any]], list[dict[str, Any]] | None]
    ) -> None:
        self._broadcast = broadcast

    def request(self, command: str, /, **arguments: Any) -> Answers:
        """Any inspect command, your own included."""
        replies = self._broadcast(command, arguments)
        return {node: value for reply in replies or () for node, value in reply.items()} or None

    def ping(self) -> Answers:
        return self.request("ping")

    def active(self, safe: bool = False) -> Answers:
        return self.request("active", safe=safe)

    def reserved(self) -> Answers:
        return self.request("reserved")

    def scheduled(self) -> Answers:
        return self.request("scheduled")

    def revoked(self) -> Answers:
        return self.request("revoked")

    def registered(self, *taskinfoitems: str) -> Answers:
        return self.request("registered", taskinfoitems=taskinfoitems)

    def stats(self) -> Answers:
        return self.request("stats")

    def active_queues(self) -> Answers:
        return self.request("active_queues")

    def query_task(self, *ids: str | list[str]) -> Answers:
        return self.request("query_task", ids=[each for given in ids for each in listed(given)])

    def conf(self, with_defaults: bool = False) -> Answers:
        return self.request("conf", with_defaults=with_defaults)

    def report(self) -> Answers:
        return self.request("report")

    def clock(self) -> Answers:
        return self.request("clock")

    def hello(self, from_node: str, revoked: list[str] | None = None) -> Answers:
        return self.request("hello", from_node=from_node, revoked=revoked)
