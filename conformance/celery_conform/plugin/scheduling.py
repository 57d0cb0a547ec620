"""Decides which of pytest-xdist's processes runs each case."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property

import pytest
from xdist.scheduler import WorkStealingScheduling

from celery_conform.harness.planning import Case

# A process starts a case only once it knows the next one.
QUEUED_PER_PROCESS = 2
Batch = tuple[str, str]


class Assignment:
    """Keeps a process on one batch, the cases of a file on a broker, which can share an adapter.

    Only some of the processes take cases on RabbitMQ, because each has to start its own.
    None stands for a case that is skipped, and so needs no broker.
    """

    def __init__(self, cases: Sequence[Case | None]) -> None:
        self._batches = [(c.broker, c.id.partition(".")[0]) if c else ("", "") for c in cases]
        # Safety cases wait for timeouts, and cases of workers start the most adapters.
        self._quickness = [
            (c.feature != "safety") + (c.role != "worker") if c else 3 for c in cases
        ]
        self._broker_count = len({case.broker for case in cases if case}) or 1
        self._with_rabbitmq: set[Hashable] = set()
        self._current: dict[Hashable, Batch] = {}

    def next_for(
        self, process: Hashable, processes: Collection[Hashable], pending: Sequence[int]
    ) -> int | None:
        """The index of the process's next case, or None if it has no more to do."""
        left: dict[Batch, list[int]] = {}
        for index in pending:
            left.setdefault(self._batches[index], []).append(index)
        if self._current.get(process) not in left:
            brokers = self._brokers_for(process, processes)
            taken = {self._current.get(each) for each in processes}
            choices = {
                batch: (
                    not batch[0],
                    batch in taken,
                    brokers.index(batch[0]),
                    min(self._quickness[index] for index in indexes),
                    -len(indexes),
                )
                for batch, indexes in left.items()
                if batch[0] in brokers
            }
            if not choices:
                return None
            self._current[process] = min(choices, key=choices.__getitem__)
            if self._current[process][0] == "rabbitmq":
                self._with_rabbitmq.add(process)
        return left[self._current[process]][0]

    def _brokers_for(self, process: Hashable, processes: Collection[Hashable]) -> list[str]:
        users = self._with_rabbitmq & set(processes)
        # RabbitMQ's cases take longer, and its processes help with Redis's once they are done.
        most = max(len(processes) * 2 // 3, 1) if self._broker_count > 1 else len(processes)
        if process in users or len(users) < most:
            return ["rabbitmq", "redis", ""]
        return ["redis", ""]


class CaseScheduling(WorkStealingScheduling):  # type: ignore[misc]
    """Sends out one case at a time, so there is never work to steal."""

    def __init__(self, config: pytest.Config, cases: Mapping[str, Case]) -> None:
        super().__init__(config)
        self._cases = cases

    @cached_property
    def _assignment(self) -> Assignment:
        return Assignment([self._cases.get(node_id) for node_id in self.collection])

    def check_schedule(self) -> None:
        if self.collection is None:
            return
        # A process that replaces a crashed one may still be collecting.
        ready = [n for n in self.nodes if n in self.node2collection and not n.shutting_down]
        for node in ready:
            while len(self.node2pending[node]) < QUEUED_PER_PROCESS:
                index = self._assignment.next_for(node, ready, self.pending)
                if index is None:
                    node.shutdown()
                    break
                self.pending.remove(index)
                self.node2pending[node].append(index)
                node.send_runtest_some([index])
