"""The life of a claim, as one table.

A state and an event give the next state, the actions and the requirement that the row keeps.
`claims.Core` decides which event has happened, and changes a state only through this table.
docs/architecture.md is generated from it.
"""

from enum import StrEnum

from msgspec import Struct

from celery_wire.worker.core.actions import Disposition, Settle, Step, Store
from celery_wire.worker.core.state import State


class Event(StrEnum):
    """What can happen to a claim."""

    NEEDS_CHILD = "only a child process may read it, or the app wants to see it first"
    DECODED = "the body is decoded"
    MALFORMED = "it is malformed"
    UNKNOWN_TASK = "the task is unknown"
    REVOKED = "it is revoked"
    EXPIRED = "it has expired"
    NOT_DUE = "its ETA is in the future"
    DUPLICATE = "the worker already holds this message"
    ADMITTED = "it may run"
    REDELIVERED = "it may have run before"
    SUCCEEDED_BEFORE = "SUCCESS is stored for it"
    CANNOT_CONTINUE = "SUCCESS is stored, but sending its next steps keeps killing workers"
    UNFINISHED = "no SUCCESS is stored for it"
    RATE_LIMITED = "its rate limit makes it wait"
    RATE_LIMITED_BRIEFLY = "its rate limit makes it wait a moment"
    RATE_ALLOWS = "that moment has passed"
    AT_MOST_ONCE = "it is next, and at most once"
    MARKED = "it is marked"
    DELAYED = "it has not started 2 s later"
    PROCESS_FREE = "a process is free"
    BATCHED = "it is sent in a batch"
    BEGAN = "its process has reached it"
    WITHDRAWN = "it is taken out of the batch"
    WITHDRAWN_MARKED = "it is taken out, and its process may have marked it"
    FINISHED = "it returned, raised or asked to retry"
    REJECTED = "it raised Reject"
    REQUEUED = "it raised Reject with requeue, and may start again"
    TIMED_OUT = "it passed its hard time limit"
    PROCESS_DIED = "its process died"
    OUT_OF_ATTEMPTS = "it has had its last attempt"
    CUT_OFF = "it is at most once, and cannot end or start again"
    KILLED = "a cold shutdown has killed it"
    TERMINATE = "a revoke asks to terminate it"
    TERMINATED = "it ended without success"
    UNWANTED = "the worker stops, is disconnected or holds too much, or its queue is paused"
    REFUSED = "a write is refused for 5 s"
    SETTLED = "the broker has been told"


class Transition(Struct, frozen=True):
    """One row of the table, without its state and event."""

    next: State
    actions: tuple[Step | Settle, ...]
    requirement: str


_FAIL_AND_QUARANTINE = Settle(Store.FAILURE, Disposition.QUARANTINE)
_DISCARD = Settle(Store.REVOKED, Disposition.ACK)
_FINISH = Settle(Store.OUTCOME, Disposition.ACK)
_REJECT = Settle(Store.OUTCOME, Disposition.QUARANTINE)
_FAIL = Settle(Store.FAILURE, Disposition.ACK)
_QUARANTINE = Settle(None, Disposition.QUARANTINE)
_CONTINUE = Settle(Store.SUCCESSORS, Disposition.ACK)
_RESTORE = Settle(None, Disposition.RESTORE)
_PARK = Settle(None, Disposition.PARK)

S, E = State, Event
_WAITING = (S.CHECKING, S.RESERVED, S.THROTTLED, S.MARKING, S.MARKED)

# fmt: off
ROWS: tuple[tuple[tuple[State, ...], Event, State, tuple[Step | Settle, ...], str], ...] = (
    # Admission
    ((S.RECEIVED,), E.NEEDS_CHILD, S.DECODING, (Step.DECODE,), "SAFE-022"),
    ((S.DECODING,), E.DECODED, S.RECEIVED, (), "SAFE-022"),
    ((S.RECEIVED, S.RUNNING), E.MALFORMED, S.SETTLING, (_FAIL_AND_QUARANTINE,), "SAFE-019"),
    ((S.RECEIVED,), E.UNKNOWN_TASK, S.SETTLING, (_FAIL_AND_QUARANTINE,), "SAFE-020"),
    ((S.RECEIVED, *_WAITING), E.REVOKED, S.SETTLING, (_DISCARD,), "SAFE-017"),
    ((S.RECEIVED,), E.EXPIRED, S.SETTLING, (_DISCARD,), "LIFE-017"),
    ((S.RESERVED, S.MARKED), E.EXPIRED, S.SETTLING, (_DISCARD,), "LIFE-018"),
    ((S.RECEIVED, S.RESERVED), E.NOT_DUE, S.SETTLING, (_PARK,), "SAFE-011"),
    ((S.RECEIVED,), E.DUPLICATE, S.SETTLED, (), "SAFE-010"),
    ((S.RECEIVED,), E.ADMITTED, S.RESERVED, (), "LIFE-003"),

    # Redelivery
    ((S.RECEIVED, S.RESERVED), E.REDELIVERED, S.CHECKING, (Step.CHECK,), "SAFE-007"),
    ((S.CHECKING,), E.SUCCEEDED_BEFORE, S.SETTLING, (Step.COUNT_ATTEMPT, _CONTINUE), "SAFE-007"),
    ((S.CHECKING,), E.CANNOT_CONTINUE, S.SETTLING, (_QUARANTINE,), "SAFE-006"),
    ((S.CHECKING,), E.UNFINISHED, S.RESERVED, (), "LIFE-007"),
    ((S.CHECKING, S.RUNNING), E.OUT_OF_ATTEMPTS, S.SETTLING, (_FAIL_AND_QUARANTINE,), "SAFE-006"),
    ((S.CHECKING, S.RUNNING), E.CUT_OFF, S.SETTLING, (_FAIL_AND_QUARANTINE,), "SAFE-008"),

    # Waiting to start
    ((S.RESERVED,), E.RATE_LIMITED, S.SETTLING, (_PARK,), "SAFE-018"),
    ((S.RESERVED,), E.RATE_LIMITED_BRIEFLY, S.THROTTLED, (), "SAFE-018"),
    ((S.THROTTLED,), E.RATE_ALLOWS, S.RESERVED, (), "SAFE-018"),
    ((S.RESERVED,), E.AT_MOST_ONCE, S.MARKING, (Step.MARK,), "SAFE-008"),
    ((S.MARKING,), E.MARKED, S.MARKED, (), "SAFE-008"),
    ((S.MARKED,), E.DELAYED, S.RESERVED, (Step.UNMARK,), "LIFE-003"),
    ((S.RECEIVED, S.DECODING, *_WAITING), E.UNWANTED, S.SETTLING, (_RESTORE,), "SAFE-004"),

    # Starting
    ((S.RESERVED,), E.PROCESS_FREE, S.RUNNING, (Step.COUNT_ATTEMPT, Step.START), "SAFE-006"),
    ((S.MARKED,), E.PROCESS_FREE, S.RUNNING, (Step.START,), "SAFE-008"),
    # A task in a batch can kill the worker before its start is reported, so it is counted now.
    ((S.RESERVED,), E.BATCHED, S.BATCHED, (Step.COUNT_ATTEMPT,), "SAFE-006"),
    ((S.MARKED,), E.BATCHED, S.BATCHED, (), "SAFE-008"),
    ((S.BATCHED,), E.BEGAN, S.RUNNING, (), "LIFE-003"),
    ((S.BATCHED,), E.WITHDRAWN, S.RESERVED, (), "LIFE-003"),
    ((S.BATCHED,), E.WITHDRAWN_MARKED, S.RESERVED, (Step.UNMARK,), "SAFE-008"),

    # Ending
    ((S.RUNNING, S.TERMINATING), E.FINISHED, S.SETTLING, (_FINISH,), "LIFE-006"),
    ((S.RUNNING,), E.REJECTED, S.SETTLING, (_REJECT,), "SAFE-020"),
    ((S.RUNNING,), E.REQUEUED, S.SETTLING, (_RESTORE,), "SAFE-001"),
    ((S.RUNNING,), E.TIMED_OUT, S.SETTLING, (_FAIL,), "LIFE-028"),
    ((S.RUNNING,), E.PROCESS_DIED, S.RESERVED, (), "SAFE-005"),
    ((S.RUNNING,), E.KILLED, S.SETTLING, (_RESTORE,), "SAFE-003"),
    ((S.RUNNING, S.TERMINATING), E.TERMINATE, S.TERMINATING, (Step.SIGNAL,), "CTRL-037"),
    ((S.TERMINATING,), E.TERMINATED, S.SETTLING, (_DISCARD,), "CTRL-033"),

    # Settling
    ((S.SETTLING,), E.REFUSED, S.SETTLING, (_FAIL_AND_QUARANTINE,), "SAFE-020"),
    ((S.SETTLING,), E.SETTLED, S.SETTLED, (), "LIFE-001"),
)
# fmt: on

TRANSITIONS = {
    (state, event): Transition(following, actions, requirement)
    for states, event, following, actions, requirement in ROWS
    for state in states
}
