"""The claims that a consumer holds on Redis, as it knows them."""

from collections.abc import Iterable
from dataclasses import dataclass

from celery_wire.brokers.redis.tracking import PriorityList
from celery_wire.protocol.message import Delivery


@dataclass(eq=False, slots=True)
class Held:
    """A delivery with its tag in `unacked`, the list that it came from, and its envelope."""

    delivery: Delivery
    tag: str
    list: PriorityList
    raw: bytes
    is_marked: bool = False


class HeldClaims:
    """Every claim that is not settled, and the tags that are still to be acknowledged."""

    def __init__(self) -> None:
        self.bytes = 0
        self.acks: list[str] = []
        self._by_delivery: dict[Delivery, Held] = {}

    def __len__(self) -> int:
        return len(self._by_delivery)

    def get(self, delivery: Delivery) -> Held | None:
        return self._by_delivery.get(delivery)

    def unmarked(self) -> list[Delivery]:
        return [held.delivery for held in self._by_delivery.values() if not held.is_marked]

    def add(self, held: Held) -> None:
        self._by_delivery[held.delivery] = held
        self.bytes += len(held.raw)

    def remove(self, claims: Iterable[Held]) -> None:
        for held in claims:
            if self._by_delivery.pop(held.delivery, None):
                self.bytes -= len(held.raw)

    def ack(self, delivery: Delivery) -> None:
        if held := self._by_delivery.pop(delivery, None):
            self.bytes -= len(held.raw)
            self.acks.append(held.tag)

    def acked(self, count: int) -> None:
        """Redis has the first `count` acknowledgements."""
        del self.acks[:count]

    def keep_only(self, tags: set[str]) -> list[str]:
        """Forget the claims that Redis no longer counts as ours. Returns the tags left over."""
        self.remove([held for held in self._by_delivery.values() if held.tag not in tags])
        self.acks = [tag for tag in self.acks if tag in tags]
        return list(tags - {held.tag for held in self._by_delivery.values()} - set(self.acks))
