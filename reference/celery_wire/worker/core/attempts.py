"""When a task that was in a crash runs isolated, and when it is given up (SAFE-005, SAFE-006).

Nobody can tell which of several running tasks killed their process or their worker. So a task is
given up only after a crash in which it ran isolated.
"""

from collections.abc import Sequence

from msgspec import Struct

from celery_wire.worker.core.state import Claim


class AttemptPolicy(Struct, frozen=True):
    """The rules that follow from `task_max_attempts`."""

    max_attempts: int

    @property
    def most_worker_deaths(self) -> int:
        """At least two, since a task does not run isolated until it has been in a crash."""
        return max(self.max_attempts, 2)

    def is_exhausted_by_workers(self, claim: Claim) -> bool:
        return claim.worker_deaths >= self.most_worker_deaths

    def isolates_redelivery(self, claim: Claim) -> bool:
        return not claim.at_most_once and claim.worker_deaths + 1 >= self.most_worker_deaths

    def is_exhausted_by_processes(self, claim: Claim) -> bool:
        return claim.process_deaths >= self.max_attempts

    def is_last_attempt(self, claim: Claim) -> bool:
        return claim.process_deaths + 1 >= self.max_attempts


def likely_causes(claims: Sequence[Claim]) -> list[Claim]:
    """Of the tasks in a process that died, those that have been in the most such deaths."""
    most = max((claim.process_deaths for claim in claims), default=0)
    return [claim for claim in claims if claim.process_deaths == most]
