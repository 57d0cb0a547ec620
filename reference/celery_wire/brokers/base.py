"""What clients and commands need of a broker. `nonblocking` has what a worker needs.

Any method raises BrokerUnavailable when the broker cannot be reached.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from celery_wire.errors import CeleryWireError
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.kept import Kept
from celery_wire.protocol.safety.revocation import Revocation


class Listener(Protocol):
    """Messages that need no acknowledgement. After an error, open another."""

    def receive(self, timeout: float) -> list[Message]:
        """What has arrived, waiting up to `timeout` seconds. It may return early, empty."""

    def close(self) -> None: ...


class Subscription(Listener, Protocol):
    """A listener to broadcasts. Call `receive` at least every second, to keep it alive."""


class RevocationStore(Protocol):
    """The revokes that are on record, so that they outlive every worker (SAFE-017)."""

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> None:
        """`latest_due` stands for the tasks that the caller holds and has yet to park."""

    def read(self) -> list[tuple[Revocation, float]]:
        """Each revoke, with the time until which it must be remembered."""

    def forget(self, before: float) -> None: ...


class Decision(Enum):
    """What to do with a message that a review has come to."""

    KEEP = auto()
    # Put it on its queue. A parked task loses its ETA.
    REPLAY = auto()
    DROP = auto()


class StopReview(Exception):
    """Raised in place of a decision, to leave this message and the rest as they are."""


Decide = Callable[[Kept], Decision]
DecideQueued = Callable[[Delivery], Decision]


class KeptStore(Protocol):
    """The quarantined messages, or the failed tasks."""

    def count(self, queue: str) -> int: ...

    def review(self, queue: str, decide: Decide) -> None:
        """Go through the messages, oldest first. Breaking off loses none.

        If `decide` raises, its earlier decisions are carried out first.
        """


class Counts(Struct, frozen=True):
    """How many messages of one queue are in each place."""

    ready: int
    parked: int
    quarantined: int


class QueueFigures(Counts, frozen=True):
    """All that the broker itself can tell of one queue. None stands for what it cannot."""

    failed: int
    is_paused: bool
    # Claimed by any worker, alive or not, and not parked.
    held: int | None
    # The ready messages that will be delivered first. Empty if there are none, or none can be read.
    first: list[Delivery]
    # The at-most-once tasks of lost workers that no worker has failed yet. None if no worker with
    # such tasks has served the queue.
    cut_off: int | None
    consumers: int | None


class QueueAdmin(Protocol):
    """What operators read and change, with or without a worker."""

    # Whether ready and parked messages can be read without disturbing them.
    lists_tasks: bool
    quarantine: KeptStore
    failed: KeptStore

    def queues(self) -> list[str]:
        """Each queue that has had a parked, failed or quarantined task. On Redis, others too."""

    def exists(self, queue: str) -> bool: ...

    def counts(self, queue: str) -> Counts: ...

    def survey(self, queues: Sequence[str]) -> dict[str, QueueFigures]:
        """It changes nothing, and is cheap enough to be called every few seconds."""

    def ready(self, queue: str, skip: int = 0) -> Iterator[Delivery]:
        """In the order of delivery. Empty unless the broker `lists_tasks`."""

    def parked(self, queue: str, skip: int = 0) -> Iterator[tuple[float, Delivery]]:
        """With their due times, soonest first. Empty unless the broker `lists_tasks`."""

    def review_ready(self, queue: str, decide: DecideQueued) -> int:
        """Drop some ready messages, and return how many. The others keep their order.

        Unless the broker `lists_tasks`, those that are kept count as redelivered afterwards.
        This and `review_parked` return early, with the right count, if `decide` raises StopReview.
        """

    def review_parked(self, queue: str, decide: DecideQueued) -> int:
        """Drop or replay some parked messages, and return how many."""

    def unpark(self, queue: str) -> int: ...

    def paused(self) -> set[str]: ...

    def set_paused(self, queue: str, is_paused: bool) -> None: ...


class StoredBeatState(Struct, frozen=True):
    """What the broker has for the beats of one app name."""

    state: bytes | None = None
    # Whether another beat is in the middle of a commit.
    is_claimed: bool = False
    # The state that release 0.1 has left, and whether a beat of that release has its lock.
    version_1: bytes | None = None
    version_1_leads: bool = False


# By exchange and routing key, why messages reached no queue.
Refusals = dict[tuple[str, str], str]


class QueueUnavailable(CeleryWireError):
    """One queue cannot be reached, as when its node is down. The rest of the broker can."""


class BeatStore(Protocol):
    """Beat's state, which changes together with the sending of ticks."""

    def load(self) -> StoredBeatState:
        """Call it at least every second, to keep the connection alive."""

    def peek(self) -> StoredBeatState:
        """The same, for a caller that will not commit."""

    def declare(self, sends: Sequence[Send]) -> None:
        """Call it before `commit`. Raises SendRefused or QueueUnavailable."""

    def commit(self, state: bytes, sends: Sequence[Send]) -> Refusals | None:
        """Store the state and publish, or return None if another beat has got there first.

        That is, since our last load or commit. After SendRefused, only a load tells whether the
        state was stored, and with it the messages that were not refused.
        """

    def delete_version_1(self) -> None: ...

    def close(self) -> None: ...


class Broker(Protocol):
    """Safe to share between threads, and to use on both sides of a fork."""

    location: str
    revocations: RevocationStore
    admin: QueueAdmin

    def publish(self, sends: Sequence[Send]) -> None:
        """Return once the broker has every message. Raises SendRefused if it will not."""

    def beat_store(self, name: str) -> BeatStore: ...

    def listen_for_results(self, queue: str) -> Listener:
        """Make a client's reply queue, and read it."""

    def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        """Send to whoever is subscribed. Returns how many are, or None for an unknown number."""

    def subscribe(self, exchange: Exchange, pattern: str) -> Subscription: ...

    def listen_for_replies(self, routing_key: str, seconds: float) -> Listener:
        """Read control replies for this long. Nothing outlasts a client that is killed."""

    def purge(self, queue: str) -> int:
        """Delete a queue's waiting and parked messages. Returns how many there were."""

    def close(self) -> None: ...
