"""Knowing which of a worker's lists and parked sets have something in them, without polling.

Redis's client tracking reports the next change to each key that a script has read. So an idle
worker costs the same however many queues it has.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from msgspec import Struct

from celery_wire.brokers.redis.entries import entry_suffix
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.pipelined import RedisConnection, ReplyError
from celery_wire.brokers.redis.replies import Kind, cause_of, kind_of
from celery_wire.protocol.routing import Queue, is_cut_off_queue

logger = logging.getLogger(__name__)

# Our own claims promote overdue tasks. They are also promoted this often, for Celery's workers.
_OVERDUE_INTERVAL = 0.25
# Without client tracking: how soon a list that has run empty is waited on, and for how long.
_BLOCK_DELAY = 0.02
_LONGEST_BLOCK = 2.0


class PriorityList(Struct, frozen=True, eq=False):
    """One of the lists that make up a queue, with the set of the tasks parked from it."""

    key: str
    parked_key: str
    queue: str
    # Lists with a lower rank are served first, and those of one rank take turns.
    rank: int
    suffix: str


class WatchedLists:
    """The lists of the subscribed queues, and which of them are worth a look."""

    def __init__(self, keys: Keys, queue_order: str, on_change: Callable[[], None]) -> None:
        self.is_tracking = False
        # Lists that may have messages, those that were served longest ago first.
        self.ready: dict[PriorityList, None] = {}
        # Lists whose parked set may have changed, and when each other one is next due.
        self.parked_changed: set[PriorityList] = set()
        self.due: dict[PriorityList, float] = {}
        # Lists with tasks that are due, but stay parked behind others that fell due earlier.
        self.overdue: set[PriorityList] = set()
        self._keys = keys
        self._queue_order = queue_order
        self._on_change = on_change
        self._lists: dict[str, PriorityList] = {}
        self._by_wire_key: dict[bytes, PriorityList] = {}
        self._last_served: PriorityList | None = None
        self._has_warned = False
        self._is_refused = asyncio.Event()

    @property
    def next_due(self) -> float:
        return min(self.due.values(), default=math.inf)

    def watch(self, queues: Sequence[Queue]) -> None:
        places = _places([queue.name for queue in queues], self._queue_order)
        # As in kombu, a message's priority counts for more than its queue's place.
        self._lists = {
            key: PriorityList(
                key, self._keys.parked(key), name, step * len(places) + place, entry_suffix(name)
            )
            for name, place in places.items()
            for step, key in enumerate(self._keys.lists(name))
        }
        self._by_wire_key = {
            _on_the_wire(key): each
            for each in self._lists.values()
            for key in (each.key, each.parked_key)
        }
        self.assume_all_changed()

    def assume_all_changed(self) -> None:
        self.ready = dict.fromkeys(self._lists.values())
        self.due = dict.fromkeys(self._lists.values(), 0.0)
        self.parked_changed, self.overdue = set(), set()
        self._on_change()

    def served(self, asked: list[PriorityList], taken_from: list[int], empty: list[int]) -> None:
        """Take in a claim script's reply, which names lists by their positions from 1."""
        if taken_from:
            self._last_served = asked[taken_from[-1] - 1]
        latest = {position: turn for turn, position in enumerate(taken_from)}
        positions = sorted({*range(1, len(asked) + 1)} - {*empty}, key=lambda p: latest.get(p, -1))
        lists = (asked[position - 1] for position in positions)
        # A list that has just got a message goes first, unless it has just been served too.
        still_ready = {each: None for each in lists if self._is_watched(each)}
        self.ready = {e: None for e in self.ready if e not in still_ready} | still_ready

    def promoted(self, each: PriorityList, has_moved: bool, next_due: float, now: float) -> None:
        """Take in the promote script's reply for one list."""
        self.overdue.discard(each)
        if self._is_watched(each) and next_due <= now:
            self.overdue.add(each)
            next_due = now + _OVERDUE_INTERVAL
        if has_moved or each in self.overdue:
            self.pushed_to([each.key])
        if next_due < math.inf:
            self.parked_in(each.key, next_due)

    def look_at_changed_parked_sets(self) -> None:
        """Not done for each report, or every worker would look whenever any parks a task."""
        self.due |= dict.fromkeys(self.parked_changed, 0.0)
        self.parked_changed = set()
        self._on_change()

    def pushed_to(self, keys: Iterable[str]) -> None:
        """Redis does not report a connection's own changes."""
        self.ready |= {self._lists[key]: None for key in keys if key in self._lists}
        self._on_change()

    def parked_in(self, key: str, until: float) -> None:
        if each := self._lists.get(key):
            self.due[each] = min(until, self.due.get(each, math.inf))
            self._on_change()

    async def track(self, scripts: RedisConnection, notices: RedisConnection) -> bool:
        """Have changes to the keys that `scripts` reads reported. False if worth trying again."""
        self.is_tracking, notices.on_push = False, self._on_invalidation
        self._is_refused.clear()
        try:
            client_id = await notices.send("CLIENT", "ID")
            await scripts.send("CLIENT", "TRACKING", "ON", "REDIRECT", client_id, "NOLOOP")
            # Last, since a connection that has subscribed could not begin again with CLIENT ID.
            await notices.send("SUBSCRIBE", "__redis__:invalidate")
        except ReplyError as error:
            if kind_of(error) in (Kind.PASSING, Kind.FULL):  # A full Redis refuses subscriptions.
                return False
            if not self._has_warned:
                cause = cause_of(error)
                logger.warning("Redis refuses client tracking, so an idle worker polls: %s", cause)
            self._has_warned = True
            self._is_refused.set()
        else:
            self.is_tracking = True
            self.assume_all_changed()
        return True

    async def wake_without_tracking(self, connection: RedisConnection) -> NoReturn:
        """Spare the list that last had a task the wait for a poll. Redis can block on only one."""
        await self._is_refused.wait()
        seconds = min(connection.timeout / 2, _LONGEST_BLOCK)
        while True:
            await asyncio.sleep(_BLOCK_DELAY)
            each = self._last_served
            if not (each and self._is_watched(each)):
                each = next(iter(self._lists.values()), None)
            if each is None or each in self.ready:
                continue
            try:
                # It puts the message back where it was, so a crash loses nothing.
                if await connection.send("BLMOVE", each.key, each.key, "RIGHT", "RIGHT", seconds):
                    self.pushed_to([each.key])
            except ReplyError:
                await asyncio.sleep(_LONGEST_BLOCK)

    async def poll(self, connection: RedisConnection) -> None:
        """Look, with one command, at every key that is taken to be absent."""
        absent = [each.key for each in self._lists.values() if each not in self.ready]
        absent += [each.parked_key for each in self._lists.values() if each not in self.due]
        if absent and await connection.execute("EXISTS", *absent):
            self.assume_all_changed()
        self.parked_changed.update(self.due)

    def _is_watched(self, each: PriorityList) -> bool:
        return self._lists.get(each.key) is each

    def _on_invalidation(self, push: list[Any]) -> None:
        if push[-1] is None:  # The database was flushed.
            return self.assume_all_changed()
        for key in push[-1]:
            if (each := self._by_wire_key.get(key)) and key == _on_the_wire(each.key):
                self.ready[each] = None
            elif each:
                self.parked_changed.add(each)
        return self._on_change()


def _places(names: list[str], queue_order: str) -> dict[str, int]:
    if queue_order == "round_robin":
        return dict.fromkeys(names, 0)
    ordered = sorted(names) if queue_order == "sorted" else names
    # No backlog may delay the failure of a task that was cut off.
    return {name: 0 if is_cut_off_queue(name) else place for place, name in enumerate(ordered)}


def _on_the_wire(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
