"""A claimed message, and the states that it passes through in a worker."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from msgspec import Struct

from celery_wire.protocol.intake import UNIDENTIFIED
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.attempts import MessageKey
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import printable, shorten
from celery_wire.protocol.workflows.outcomes import Outcome


class State(StrEnum):
    """Where a claim is in its life. `transitions` has the ways from one state to another."""

    # It has just arrived, and admission has yet to look at it.
    RECEIVED = "received"
    # A child process is finding the task's name and id in a large body.
    DECODING = "decoding"
    # It was redelivered, and its stored result and its attempts are being looked up.
    CHECKING = "checking"
    # It waits for a free pool process.
    RESERVED = "reserved"
    # It waits in the worker, for under a second, until its rate limit lets it start.
    THROTTLED = "throttled"
    # It is at most once, and the broker is being told that it will start.
    MARKING = "marking"
    # The broker has been told. If the worker dies now, the task fails and does not run.
    MARKED = "marked"
    # A pool process has it, behind other quick tasks. It can still be withdrawn.
    BATCHED = "batched"
    RUNNING = "running"
    # It is running, and a revoke has asked its process to stop it.
    TERMINATING = "terminating"
    # Its outcome is being stored. Then it is acknowledged, restored, parked or quarantined.
    SETTLING = "settling"
    # The worker no longer holds it.
    SETTLED = "settled"


class ParkUntil(Struct, frozen=True):
    """When a parked message is to return to its queue, and the headers to add to it."""

    until: float
    headers: dict[str, Any] = {}


@dataclass(eq=False, slots=True)
class Claim:
    """A message that this worker holds. Only the core changes it; all other code only reads."""

    delivery: Delivery
    # Claims start in the order of these numbers, which is the order of their arrival.
    number: int
    received_at: float
    state: State = State.RECEIVED
    # The task as its headers describe it: without its arguments and what follows it.
    task: TaskMessage = UNIDENTIFIED
    key: MessageKey | None = None
    # Redeliveries of the same message that came while we held it. They are settled with it.
    duplicates: tuple[Delivery, ...] = ()

    is_async: bool = False
    at_most_once: bool = False
    time_limit: float | None = None
    soft_time_limit: float | None = None

    # The start time that the rate limiter has given it, and whether it has been let through.
    start_at: float | None = None
    passed_rate_limit: bool = False
    # When it was last decoded, checked or marked. The last two are undone after a long wait.
    prepared_at: float = 0.0
    # Whether the main process has ever marked it. It may since have asked to undo that.
    was_marked: bool = False
    started_at: float | None = None

    # Whether its start is counted on the broker. To count every start would slow every task, so a
    # first delivery is not counted once a task of its name has ended in this worker (SAFE-006).
    counts_attempts: bool = False
    # Its starts that the broker has counted, all of which ended in the death of a whole worker.
    worker_deaths: int = 0
    # Its starts in this worker that ended in the death of a pool process.
    process_deaths: int = 0
    # Whether no other task may run beside it, so that a crash must have been caused by it.
    run_isolated: bool = False

    # What its actions need: the signal to send, the outcome or error to store, when to return.
    signal: int | None = None
    outcome: Outcome | None = None
    error: Exception | None = None
    parking: ParkUntil | None = None
    # Whether a redelivery may still be added to `duplicates`.
    takes_duplicates: bool = True

    @property
    def reason(self) -> str:
        """Why it is quarantined."""
        if self.error:
            return f"{type(self.error).__name__}: {self.error}"
        return self.outcome.summary if self.outcome else ""

    def __str__(self) -> str:
        return printable(f"{shorten(self.task.shadow or self.task.name)}[{shorten(self.task.id)}]")
