"""Decides which of pytest-xdist's processes runs each case."""

import math

import pytest
from xdist.scheduler import WorkStealingScheduling
from xdist.workermanage import WorkerController

from celery_conform.harness.planning import Case

# A process starts a case only once it knows the next one.
QUEUED_PER_PROCESS = 2


def slowest_first(case: Case) -> tuple[bool, bool]:
    """Safety cases wait for timeouts, and cases of workers start the most adapters."""
    return case.feature != "safety", case.role != "worker"


class CaseScheduling(WorkStealingScheduling):  # type: ignore[misc]
    """Keeps a process on one file and broker, so that its cases can share an adapter.

    Only some of the processes take cases on RabbitMQ, because each has to start its own.
    """

    def __init__(self, config: pytest.Config, cases: dict[str, Case]) -> None:
        super().__init__(config)
        self._cases = cases
        self._with_rabbitmq: set[WorkerController] = set()
        self._current: dict[WorkerController, tuple[str, str]] = {}

    def check_schedule(self) -> None:
        if self.collection is None:
            return
        for node, queued in self.node2pending.items():
            while len(queued) < QUEUED_PER_PROCESS and not node.shutting_down:
                if (index := self._next_for(node)) is None:
                    node.shutdown()
                    break
                self.pending.remove(index)
                queued.append(index)
                node.send_runtest_some([index])

    def _next_for(self, node: WorkerController) -> int | None:
        batches: dict[tuple[str, str], list[int]] = {}
        for index in self.pending:
            batches.setdefault(self._batch(index), []).append(index)
        if self._current.get(node) not in batches:
            brokers = ["rabbitmq", "redis"] if self._may_use_rabbitmq(node) else ["redis"]
            choices = [batch for batch in batches if batch[0] in brokers]
            if not choices:
                return None
            taken = set(self._current.values())
            self._current[node] = min(
                choices,
                key=lambda batch: (
                    batch in taken,
                    brokers.index(batch[0]),
                    min(self._rank(index) for index in batches[batch]),
                    -len(batches[batch]),
                ),
            )
            if self._current[node][0] == "rabbitmq":
                self._with_rabbitmq.add(node)
        return batches[self._current[node]][0]

    def _may_use_rabbitmq(self, node: WorkerController) -> bool:
        brokers = {case.broker for case in self._cases.values()}
        users = self._with_rabbitmq & set(self.nodes)
        return node in users or len(users) < math.ceil(self.numnodes / max(1, len(brokers)))

    def _batch(self, index: int) -> tuple[str, str]:
        """The broker and the file. What needs no broker, being skipped, goes with Redis."""
        node_id = self.collection[index]
        case = self._cases.get(node_id)
        return case.broker if case else "redis", node_id.partition("::")[0]

    def _rank(self, index: int) -> tuple[bool, bool]:
        case = self._cases.get(self.collection[index])
        return slowest_first(case) if case else (True, True)
