"""The base class of the drivers, and the names of the adapters' tasks."""

from dataclasses import dataclass
from typing import Any, TypeVar

from celery_conform.adapters.process import Adapter
from celery_conform.drivers.probe import Probe
from celery_conform.wire import ResultStore, Wire
from celery_conform.wire.messages import Message

PROBE_TASK = "conform.probe"
OTHER_TASK = "conform.other"
# The setting `tasks` for a worker with one task that is at most once, and one that is not.
BOTH_KINDS = {PROBE_TASK: {"acks_late": False}, OTHER_TASK: {"acks_late": True}}


@dataclass
class Driver:
    """An adapter in one role, with the suite's own connections to its broker and backend."""

    adapter: Adapter
    wire: Wire
    result_store: ResultStore | None
    probe: Probe
    settings: dict[str, Any]

    @property
    def queue(self) -> str:
        return str(self.settings["queue"])

    @property
    def uses_rpc(self) -> bool:
        return bool(self.settings["result_backend"] == "rpc://")

    @property
    def results(self) -> ResultStore:
        if self.result_store is None:
            raise RuntimeError('the case did not ask for results="redis"')
        return self.result_store

    def warm_up(self) -> None:
        """Called once, when the adapter has said that it is ready."""

    def check_again(self) -> None:
        """Called after the body of a case has passed, to repeat checks that could fail late."""

    def clear(self) -> None:
        """Called between cases that share the adapter."""
        self.wire.traffic.clear()

    def take(self, queue: str | None = None) -> Message:
        name = queue or self.queue
        return self.adapter.until(lambda: self.wire.take(name), f"a message in the queue {name!r}")


DriverT = TypeVar("DriverT", bound=Driver)
