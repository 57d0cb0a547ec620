"""`app.control.inspect()`: queries about the state of workers."""

from collections.abc import Callable
from typing import Any

from celery_wire.protocol.control.commands import listed

# Each node's answer, or None if none answered.
Answers = dict[str, Any] | None


class Inspect:
    """Queries workers. Each method returns {node: answer}, or None if no worker replied."""

    def __init__(
        self, broadcast: Callable[[str, dict[str, Any]], list[dict[str, Any]] | None]
    ) -> None:
        self._broadcast = broadcast

    def request(self, command: str, /, **arguments: Any) -> Answers:
        """Send any inspect command, including a custom one."""
        replies = self._broadcast(command, arguments)
        return {node: value for reply in replies or () for node, value in reply.items()} or None

    def ping(self) -> Answers:
        """{"ok": "pong"} from each worker that is running."""
        return self.request("ping")

    def active(self, safe: bool = False) -> Answers:
        """The tasks that are running. With `safe`, their arguments are given as text."""
        return self.request("active", safe=safe)

    def reserved(self, safe: bool = False) -> Answers:
        """The tasks that are claimed and wait for a free process."""
        return self.request("reserved", safe=safe)

    def scheduled(self, safe: bool = False) -> Answers:
        """The tasks that wait for their ETA."""
        return self.request("scheduled", safe=safe)

    def revoked(self) -> Answers:
        """The ids that are revoked."""
        return self.request("revoked")

    def registered(self, *taskinfoitems: str) -> Answers:
        """The names of the registered tasks, each with the attributes that are named here."""
        return self.request("registered", taskinfoitems=taskinfoitems)

    def stats(self) -> Answers:
        """Counters, and a description of the pool and the broker."""
        return self.request("stats")

    def active_queues(self) -> Answers:
        """The queues that are being consumed."""
        return self.request("active_queues")

    def query_task(self, *ids: str | list[str]) -> Answers:
        """The state and description of each of these tasks that the worker has."""
        return self.request("query_task", ids=[each for given in ids for each in listed(given)])

    def conf(self, with_defaults: bool = False) -> Answers:
        """The settings, with secrets masked."""
        return self.request("conf", with_defaults=with_defaults)

    def report(self) -> Answers:
        """Versions and settings as text, for a bug report."""
        return self.request("report")

    def clock(self) -> Answers:
        """The value of the logical clock."""
        return self.request("clock")

    def hello(self, from_node: str, revoked: list[str] | None = None) -> Answers:
        """Exchange revoked ids, as a worker named `from_node` does when it starts."""
        return self.request("hello", from_node=from_node, revoked=revoked)
