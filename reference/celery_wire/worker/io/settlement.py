"""Settling messages: store, then publish, then let go. Nothing is skipped during an outage."""

import logging
import math
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from celery_wire.brokers import Consumer, Parking
from celery_wire.errors import BackendUnavailable, BrokerUnavailable, CeleryWireError
from celery_wire.outage import Outage
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.quarantine import Label
from celery_wire.protocol.text import printable, shorten
from celery_wire.worker.core.actions import Ack, Park, Quarantine, Restore, Settle
from celery_wire.worker.io.effects import Errand, Publish, Runner, Store, errands_of

logger = logging.getLogger(__name__)

# A refusal can pass, as when a queue is full. After this many, the message is given up on.
_REFUSALS_ALLOWED = 10
_REFUSAL_PAUSE = 0.5


@dataclass(eq=False, slots=True)
class _Item:
    """A settlement, and what is left to do of it."""

    settle: Settle
    errands: deque[Errand]
    refusals: int = 0
    not_before: float = 0.0
    done: bool = False


class Outbox:
    def __init__(
        self,
        runner: Runner,
        consumer: Consumer,
        hostname: str,
        on_refused: Callable[[Delivery, Exception, float], None],
    ) -> None:
        self._runner = runner
        self._consumer = consumer
        self._hostname = hostname
        self._on_refused = on_refused
        self._items: list[_Item] = []
        self.storing = Outage("result backend")
        self.publishing = Outage("broker")
        # Writes that belong to no message, in the order in which they were asked for.
        self._chores: dict[Outage, deque[Callable[[], object]]] = {
            self.storing: deque(),
            self.publishing: deque(),
        }

    def __len__(self) -> int:
        return len(self._items) + sum(map(len, self._chores.values()))

    def add(self, settle: Settle) -> None:
        self._items.append(_Item(settle, errands_of(settle.effects)))

    def add_chore(self, outage: Outage, chore: Callable[[], object]) -> None:
        self._chores[outage].append(chore)
        self._do_chores()

    def seconds_to_work(self, now: float) -> float:
        return min((self._pause(item, now) for item in self._items), default=math.inf)

    def carry_out_effects(self, now: float) -> None:
        self._do_chores()
        due = [item for item in self._items if item.errands and now >= item.not_before]
        # Results are stored together. The rest is rare, or waits for an answer of its own.
        storing = [item for item in due if isinstance(item.errands[0], Store)]
        self._attempt(self._store, storing, self.storing, now)
        for item in due:
            while item.errands and self._pause(item, now) <= 0:
                self._attempt(self._run_errand, [item], self._outage_of(item), now)

    def let_go(self, now: float) -> None:
        """Raises BrokerUnavailable if the consumer's connection has failed."""
        ready = [i for i in self._items if not (i.errands or i.done)]
        ready = [item for item in ready if now >= item.not_before]
        for item in _with_fate(ready, Ack):
            self._consumer.ack(item.settle.delivery)
            item.done = True
        try:
            if released := _with_fate(ready, Restore):
                self._consumer.release([item.settle.delivery for item in released])
                _mark_done(released)
            self._attempt(self._park, _with_fate(ready, Park), self.publishing, now)
            for item in _with_fate(ready, Quarantine):
                self._attempt(self._quarantine, [item], self.publishing, now)
        finally:
            self._items = [item for item in self._items if not item.done]

    def _do_chores(self) -> None:
        for outage, chores in self._chores.items():
            while chores and not outage.pause:
                try:
                    chores[0]()
                    outage.ended()
                except (BrokerUnavailable, BackendUnavailable) as error:
                    outage.failed(error)
                    break
                except CeleryWireError as error:
                    logger.error("Giving up on a write: %s", error)
                chores.popleft()

    def _pause(self, item: _Item, now: float) -> float:
        return max(item.not_before - now, self._outage_of(item).pause)

    def _outage_of(self, item: _Item) -> Outage:
        needs_backend = item.errands and not isinstance(item.errands[0], Publish)
        return self.storing if needs_backend else self.publishing

    def _attempt(
        self,
        step: Callable[[list[_Item], float], None],
        items: list[_Item],
        outage: Outage,
        now: float,
    ) -> None:
        if not items or outage.pause:
            return
        try:
            step(items, now)
            outage.ended()
        except (BrokerUnavailable, BackendUnavailable) as error:
            outage.failed(error)
        except Exception as error:  # Whatever one message provokes must not stop the worker.
            if len(items) == 1:
                self._count_refusal(items[0], error, now)
            else:
                for item in items:
                    self._attempt(step, [item], outage, now)

    def _count_refusal(self, item: _Item, error: Exception, now: float) -> None:
        item.refusals += 1
        item.not_before = now + _REFUSAL_PAUSE
        if item.refusals == 1:
            unexpected = not isinstance(error, CeleryWireError)
            logger.warning("Trying again: %s", error, exc_info=unexpected)
        if item.refusals < _REFUSALS_ALLOWED:
            return
        errand = item.errands.popleft() if item.errands else None
        if errand and (instead := self._runner.in_place_of_refused(errand, error, now)) is not None:
            item.errands.extendleft(reversed(instead))
            item.refusals = 0
        # A message on its way to quarantine only skips the errand. It is held until it is there.
        elif not isinstance(item.settle.fate, Quarantine):
            item.errands.clear()
            item.done = True
            self._on_refused(item.settle.delivery, error, now)

    def _store(self, items: list[_Item], _: float) -> None:
        self._runner.store([head for item in items if isinstance(head := item.errands[0], Store)])
        for item in items:
            item.errands.popleft()

    def _run_errand(self, items: list[_Item], now: float) -> None:
        for item in items:
            if (following := self._runner.run(item.errands[0], now)) is None:
                item.not_before = now + _REFUSAL_PAUSE
            else:
                item.errands.popleft()
                item.errands.extendleft(reversed(following))

    def _park(self, items: list[_Item], now: float) -> None:
        parkings = [
            Parking(item.settle.delivery, fate.until, fate.headers)
            for item in items
            if isinstance(fate := item.settle.fate, Park)
        ]
        self._consumer.park(parkings, now)
        _mark_done(items)

    def _quarantine(self, items: list[_Item], now: float) -> None:
        for item in items:
            delivery, fate, task = item.settle.delivery, item.settle.fate, item.settle.task
            assert isinstance(fate, Quarantine)
            label = Label(
                id=uuid.uuid4().hex[:12],
                reason=_label_text(fate.reason),
                time=datetime.fromtimestamp(now, UTC).isoformat(),
                worker=self._hostname,
                task_id=_label_text(task.id) if task else "",
                task=_label_text(task.name) if task else "",
            )
            self._consumer.quarantine(delivery, label)
            logger.error("Quarantined a message of queue %s: %s", delivery.queue, label.reason)
            item.done = True


def _with_fate(items: list[_Item], fate: type) -> list[_Item]:
    return [item for item in items if isinstance(item.settle.fate, fate)]


def _mark_done(items: list[_Item]) -> None:
    for item in items:
        item.done = True


def _label_text(text: str) -> str:
    return printable(shorten(text, 500))
