"""What a worker's main process needs of a broker. No method here blocks the event loop.

Any coroutine raises BrokerUnavailable when the broker cannot be reached.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol, TypeVar

from msgspec import Struct

from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Queue, Send
from celery_wire.protocol.safety.attempts import AttemptsRecord
from celery_wire.protocol.safety.kept import Failure, Label
from celery_wire.protocol.safety.revocation import Revocation

T = TypeVar("T")

# Seconds for which a worker must be gone before its at-most-once tasks count as cut off.
GRACE_SECONDS = 60


class Offload(Protocol):
    """Calls a function where it can neither delay the event loop nor exhaust its memory."""

    async def __call__(self, function: Callable[[], T], /) -> T:
        """Raises WorkerLostError if the function ends its process."""


async def inline(function: Callable[[], T], /) -> T:
    """The Offload of a program that has nothing else to do meanwhile."""
    return function()


class PrefetchLimit(Struct, frozen=True):
    """How much a consumer may hold. It takes `minimum` messages however large they are."""

    messages: int
    bytes: int = 2**26
    minimum: int = 1
    # In place of `messages`, for a consumer whose limit cannot be changed once it is set.
    steady: int = 0


class Parking(Struct, frozen=True):
    """A delivery to take out of its queue until `until`. It may return sooner."""

    delivery: Delivery
    until: float
    headers: dict[str, Any] = {}


class ProcessMarker(Protocol):
    """With it a pool process marks each next task of its batch, while it runs the one before.

    Waking the main process for each mark would cost several times as much as a quick task.
    """

    def hand_over(self, delivery: Delivery) -> Any:
        """In the main process: what `send` needs. None if this delivery cannot be marked so."""

    def send(self, claim: Any) -> None:
        """It does not wait for the answer."""

    def is_confirmed(self) -> bool:
        """Whether the task that was last sent may start. It waits a moment at most."""


class Consumer(Protocol):
    """One worker's claims on task queues. A delivery is held until it is settled.

    Settling a delivery that the broker has meanwhile taken back does nothing.
    """

    # Whether `mark` answers only after a round trip.
    mark_needs_round_trip: bool
    process_marker: ProcessMarker | None

    @property
    def round_trip(self) -> float:
        """The shortest time in which the broker has answered, in seconds."""

    @property
    def is_refused(self) -> bool:
        """Whether the broker is connected, but takes no acknowledgement for now."""

    @property
    def can_mark_ahead(self) -> bool:
        """Whether the broker would still have a message that is marked and then never starts."""

    @property
    def is_blocked_with_marks(self) -> bool:
        """Whether an alarm holds up restoring, while a message is marked."""

    async def connect(self) -> None:
        """Connect, with no queue subscribed."""

    async def run(self) -> NoReturn:
        """Deliver messages and keep the claims alive. Raises once the connection is lost."""

    async def declare(self, queues: Sequence[Queue]) -> None:
        """Raises ConfigurationError if the broker refuses one of them."""

    def subscribe(self, queues: Sequence[Queue], limit: PrefetchLimit) -> None:
        """From now on take from these queues, which have been declared, and from no others."""

    async def has_peers(self) -> bool:
        """Whether another worker might take what this one restores."""

    async def take_over(self) -> None:
        """Restore now what dead workers held. `run` does so too, but only after a delay."""

    def ack(self, delivery: Delivery) -> None:
        """Takes effect at the next `flush`."""

    def flush(self) -> None:
        """Send the acknowledgements and marks that have been asked for."""

    def mark(self, delivery: Delivery, answer: Callable[[bool], None]) -> None:
        """If this worker dies from now on, the message goes to its cut-off queue (SAFE-008).

        `answer` is told whether the task may start, which it must not do before the next `flush`.
        """

    def unmark(self, delivery: Delivery) -> None:
        """Undo `mark`, as far as the broker allows, for a task that has not started."""

    async def restore(self, deliveries: Sequence[Delivery]) -> None:
        """Put deliveries back at the front of their queues."""

    async def park(self, parkings: Sequence[Parking]) -> None: ...

    async def quarantine(self, delivery: Delivery, label: Label, rejected: bool = False) -> None:
        """One that its task has `rejected` also goes to its queue's dead-letter exchange."""

    async def close(self) -> None:
        """Disconnect. What is still held goes back to its queue, now or within seconds."""


class AttemptStore(Protocol):
    """How often each message was started by a worker that never finished it."""

    async def read(self, fingerprints: Sequence[str]) -> list[int]:
        """The counts, with every earlier `write` taken into account."""

    def write(self, record: AttemptsRecord) -> bool:
        """Send the changes at once. False if they cannot be sent now."""

    async def sync(self) -> None:
        """Return once the broker has every earlier `write`, and is ready for the next."""


class BroadcastListener(Protocol):
    """A subscription to an exchange."""

    async def run(self) -> NoReturn:
        """Pass on each message. Raises once the connection is lost."""

    def close(self) -> None: ...


class AsyncBroker(Protocol):
    """A broker on which any number of operations are in flight at once."""

    attempts: AttemptStore

    def consumer(self, worker: str, on_delivery: Callable[[Delivery], None]) -> Consumer: ...

    async def publish(self, sends: Sequence[Send]) -> None:
        """Return once the broker has every message. Raises SendRefused if it will not."""

    async def reply(self, send: Send) -> None:
        """Publish a control reply, on a connection that tasks do not hold up."""

    async def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        """Send to whoever is subscribed. Returns how many are, or None for an unknown number."""

    async def listen(
        self, exchange: Exchange, on_message: Callable[[Delivery], None]
    ) -> BroadcastListener: ...

    async def record_revocation(self, revocation: Revocation, latest_due: float) -> float:
        """As `RevocationStore.record` does."""

    async def keep_failed(self, failures: Sequence[Failure]) -> list[str]:
        """Store failed tasks of one queue. Returns a cause for each that had to be left out."""

    async def close(self) -> None: ...
