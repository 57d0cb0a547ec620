"""What the client and the worker need of a broker.

Any method raises BrokerUnavailable when the broker cannot be reached.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from socket import socket
from typing import Any, Protocol

from msgspec import Struct

from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Queue, Send
from celery_wire.protocol.safety.quarantine import Label, Quarantined
from celery_wire.protocol.safety.revocation import Revocation

# Seconds for which a count of attempts is kept after it last changed.
ATTEMPTS_LIFETIME = 7 * 86400


class Parking(Struct, frozen=True):
    """A delivery to take out of its queue until `until`. It may come back sooner."""

    delivery: Delivery
    until: float
    headers: dict[str, Any] = {}


class Listener(Protocol):
    """Messages that need no acknowledgement. After an error, open another."""

    def receive(self, timeout: float) -> list[Message]:
        """What has arrived, waiting up to `timeout` seconds. It may return early, empty."""

    def close(self) -> None: ...


class Subscription(Listener, Protocol):
    """A listener to broadcasts. TaskNode `receive` at least every second, to keep it alive."""

    def socket(self) -> socket: ...


class Consumer(Protocol):
    """One worker's hold on task queues. A delivery is held until it is settled.

    Settling a delivery that the broker has meanwhile taken back does nothing.
    """

    def connect(self) -> None:
        """Connect, at first and after any error, with no queue subscribed."""

    def subscribe(self, queues: Sequence[Queue], prefetch: int) -> None:
        """From now on hold up to `prefetch` deliveries from these queues, and no others."""

    def poll(self, now: float) -> list[Delivery]:
        """Send acknowledgements, keep the connection and claims alive, and take what is new."""

    def has_peers(self) -> bool:
        """Whether another worker might take what this one hands back."""

    def wake_at(self) -> float:
        """When to poll again, unless a socket becomes readable first."""

    def sockets(self) -> list[socket]: ...

    def ack(self, delivery: Delivery) -> None:
        """Takes effect at the next poll."""

    def commit(self, delivery: Delivery) -> bool:
        """From now on, it goes to its cut-off queue if it is lost or released, never to its own.

        False if the delivery was no longer ours.
        """

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Put deliveries back at the front of their queues."""

    def park(self, parkings: Sequence[Parking], now: float) -> None: ...

    def quarantine(self, delivery: Delivery, label: Label) -> None: ...

    def close(self) -> None:
        """Disconnect. What is still held goes back to its queue, now or within seconds."""


class RevocationStore(Protocol):
    """What workers must remember across their own deaths."""

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> float:
        """Returns the time until which it must be remembered.

        `latest_due` stands for the tasks that the caller holds and has yet to park.
        """

    def read(self) -> list[tuple[Revocation, float]]: ...

    def forget(self, before: float) -> None: ...

    def attempts(self, fingerprint: str) -> int:
        """How often a redelivered message was started by a worker that never finished it."""

    def count_attempt(self, fingerprint: str) -> None: ...

    def forget_attempts(self, fingerprint: str) -> None: ...


class Decision(Enum):
    KEEP = auto()
    REPLAY = auto()
    DROP = auto()


Decide = Callable[[Quarantined], Decision]


class Counts(Struct, frozen=True):
    ready: int
    parked: int
    quarantined: int


class QueueAdmin(Protocol):
    """The parked and the quarantined messages."""

    def queues(self) -> list[str]:
        """The task queues that have ever had any, and others if the broker can list them."""

    def counts(self, queue: str) -> Counts: ...

    def reclaim(self) -> None:
        """Put back what dead workers held, where the broker does not do that by itself."""

    def review_quarantine(self, queue: str, decide: Decide) -> None:
        """Go through the messages, oldest first. Breaking off loses none."""

    def soonest_parked(
        self, queues: Sequence[str], limit: int
    ) -> list[tuple[float, Delivery]] | None:
        """With their due times, or None if this broker cannot tell."""

    def unpark(self, queue: str) -> int: ...


class BeatLock(Protocol):
    """The right to send an app's periodic tasks, which one process has at a time."""

    def hold(self) -> tuple[bool, bool]:
        """Take or keep the lead: call it every second. Is it ours, and was it all along?"""

    def load(self) -> bytes | None:
        """The state that the last leader committed."""

    def peek(self) -> bytes | None:
        """The same, for one who does not lead."""

    def commit(self, state: bytes, sends: Sequence[Send]) -> None:
        """Store the state and publish, both or neither, and only while the lead is ours."""

    def close(self) -> None: ...


class Broker(Protocol):
    """Safe to share between threads, and to use on both sides of a fork."""

    location: str
    revocations: RevocationStore
    admin: QueueAdmin

    def publish(self, sends: Sequence[Send]) -> None:
        """Return once the broker has every message. Raises SendRefused if it will not."""

    def consumer(self, worker: str) -> Consumer: ...

    def beat_lock(self, name: str) -> BeatLock: ...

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
