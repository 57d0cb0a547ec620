"""The queues in which RabbitMQ delays parked tasks, and the record of those in use. No I/O."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from celery_wire.brokers.rabbitmq import topology

# A parked message waits for one of these many milliseconds, from a quarter second to three days.
PARKING_STEPS: tuple[int, ...] = tuple(250 * 4**power for power in range(11))
# A quorum queue tells no higher priorities apart, and gives this one to a message that has none.
_HIGHEST_PRIORITY, _DEFAULT_PRIORITY = 31, 4


class ParkingQueue(Struct, frozen=True):
    """Returns each message to `queue` after `step` milliseconds (SAFE-014).

    Only the message that would be delivered next can expire. So each priority has queues of its
    own, or a more urgent message that came later would hold the others back.
    """

    queue: str
    step: int
    priority: int = 0

    @classmethod
    def for_wait(cls, queue: str, seconds: float, priority: int | None) -> "ParkingQueue":
        level = _DEFAULT_PRIORITY if priority is None else min(priority, _HIGHEST_PRIORITY)
        return cls(queue, parking_step(seconds), level)

    @property
    def name(self) -> str:
        suffix = f"-{self.priority}" if self.priority else ""
        return topology.own_name(f"parked.{self.step}{suffix}", self.queue)

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            # Only a quorum queue keeps a dead letter until its target has it.
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
            "x-message-ttl": self.step,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": self.queue,
        }


class ParkingRecord(Struct, frozen=True):
    """A parking queue may hold messages until the Unix time `until`."""

    queue: str
    step: int
    priority: int
    until: float
    version: Literal[1] = 1

    @property
    def parking_queue(self) -> ParkingQueue:
        return ParkingQueue(self.queue, self.step, self.priority)


def parking_step(seconds: float) -> int:
    """The longest step that ends no more than the shortest one too late."""
    latest = seconds * 1000 + PARKING_STEPS[0]
    return max((step for step in PARKING_STEPS if step <= latest), default=PARKING_STEPS[0])


def parking_queues_of(queue: str, records: Iterable[ParkingRecord]) -> list[ParkingQueue]:
    """All that may exist, shortest step first. The usual priorities depend on no record."""
    found = {record.parking_queue for record in records if record.queue == queue}
    found |= {ParkingQueue(queue, s, p) for s in PARKING_STEPS for p in (0, _DEFAULT_PRIORITY)}
    return sorted(found, key=lambda each: (each.step, each.priority))


def write_parking_record(record: ParkingRecord) -> bytes:
    return msgspec.json.encode(record)


def read_parking_record(body: bytes) -> ParkingRecord | None:
    try:
        return msgspec.json.decode(body, type=ParkingRecord)
    except (msgspec.DecodeError, UnicodeError):
        return None
