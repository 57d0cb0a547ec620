"""What clients and commands need of a broker. `nonblocking` has what a worker needs.

Any method raises BrokerUnavailable when the broker cannot be reached.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from celery_wire.errors import CeleryWireError
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.quarantine import Quarantined
from celery_wire.protocol.safety.revocation import Revocation


class Listener(Protocol):
    """Messages that need no acknowledgement. After an error, open another."""

    def receive(self, timeout: float) -> list[Message]:
        """What has arrived, waiting up to `timeout` seconds. It may return early, empty."""

    def close(self) -> None: ...


class Subscription(Listener, Protocol):
    """A listener to broadcasts. TaskNode `receive` at least every second, to keep it alive."""


class RevocationStore(Protocol):
    """The revokes that are on record, so that they outlive every worker (SAFE-017)."""

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> None:
        """`latest_due` stands for the tasks that the caller holds and has yet to park."""

    def read(self) -> list[tuple[Revocation, float]]:
        """Each revoke, with the time until which it must be remembered."""

    def forget(self, before: float) -> None: ...


class Decision(Enum):
    """What to do with a quarantined message."""

    KEEP = auto()
    REPLAY = auto()
    DROP = auto()


Decide = Callable[[Quarantined], Decision]


class Counts(Struct, frozen=True):
    """How many messages of one queue are in each place."""

    ready: int
    parked: int
    quarantined: int


class QueueAdmin(Protocol):
    """The parked and the quarantined messages."""

    # Whether parked messages can be read without disturbing them.
    lists_parked: bool

    def queues(self) -> list[str]:
        """Each queue that has had a parked or quarantined message. On Redis, all others too."""

    def counts(self, queue: str) -> Counts: ...

    def review_quarantine(self, queue: str, decide: Decide) -> None:
        """Go through the messages, oldest first. Breaking off loses none."""

    def soonest_parked(self, queues: Sequence[str], limit: int) -> list[tuple[float, Delivery]]:
        """With their due times. Empty unless the broker `lists_parked`."""

    def unpark(self, queue: str) -> int: ...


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
