"""Reading and removing the ready and the parked messages of a queue on Redis."""

import hashlib
import heapq
import itertools
from collections.abc import Iterator
from typing import Any

from celery_wire.brokers.base import DecideQueued, Decision, StopReview
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.entries import read_entry
from celery_wire.brokers.redis.keys import Keys
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.headers import due_now_headers
from celery_wire.protocol.message import Delivery


class QueuedMessages:
    """Everything goes a page at a time, so Redis serves workers in between."""

    def __init__(self, server: Server, keys: Keys, limits: Limits) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys
        self._limits = limits

    def ready(self, queue: str, skip: int = 0) -> Iterator[Delivery]:
        for key in self._keys.lists(queue):
            with self._server.reachable():
                total = self._client.llen(key)
            count = 1
            while skip < total:
                with self._server.reachable():
                    page = self._client.lrange(key, -skip - count, -skip - 1)
                yield from (envelope.unwrap(raw, queue, self._limits) for raw in reversed(page))
                skip = min(skip + count, total) if page else total
                count = scripts.page_length([*map(len, page)])
            skip -= total

    def parked(self, queue: str, skip: int = 0) -> Iterator[tuple[float, Delivery]]:
        sets = map(self._keys.parked, self._keys.lists(queue))
        tags = itertools.islice(heapq.merge(*map(self._parked_tags, sets)), skip, None)
        for due, _, raw in self._with_envelopes(tags):
            yield due, envelope.unwrap(raw, queue, self._limits)

    def review_ready(self, queue: str, decide: DecideQueued) -> int:
        return sum(self._review_list(queue, key, decide) for key in self._keys.lists(queue))

    def review_parked(self, queue: str, decide: DecideQueued) -> int:
        keys, changed = self._keys, 0
        for key in keys.lists(queue):
            names = keys.unacked, keys.unacked_index, key, keys.parked(key)
            with self._server.reachable():
                tags = dict(self._client.zscan_iter(names[3], count=1000))
            # The latest first, since each that is replayed goes to the front.
            latest_first = sorted(((due, tag) for tag, due in tags.items()), reverse=True)
            for _, tag, raw in self._with_envelopes(iter(latest_first)):
                try:
                    decision = decide(envelope.unwrap(raw, queue, self._limits))
                except StopReview:
                    return changed
                if decision is Decision.REPLAY:
                    due = envelope.amend(raw, self._limits, due_now_headers())
                    changed += self._run(scripts.REMOVE_PARKED, names, tag, due)
                elif decision is Decision.DROP:
                    changed += self._run(scripts.REMOVE_PARKED, names, tag)
        return changed

    def _review_list(self, queue: str, key: str, decide: DecideQueued) -> int:
        with self._server.reachable():
            unseen = self._client.llen(key)
        previous, ahead, count, dropped = b"", 0, 1, 0
        while unseen > 0:
            ahead, page = self._run(scripts.LIST_PAGE, [key], previous, ahead, count)
            if not page:
                break
            kept, unwanted = [], []
            for raw in reversed(page):
                try:
                    decision = decide(envelope.unwrap(raw, queue, self._limits))
                except StopReview:
                    unseen = 0
                    break
                if decision is Decision.DROP:
                    unwanted.append(hashlib.sha1(raw, usedforsecurity=False).hexdigest())
                else:
                    kept.append(raw)
            if unwanted:
                # A little more, in case workers have restored messages to the front meanwhile.
                where = previous, ahead, len(page) + 10
                ahead, removed = self._run(scripts.LIST_PAGE, [key], *where, *unwanted)
                dropped += removed
            if kept:
                previous, ahead = kept[-1], ahead + len(kept)
            unseen, count = unseen - len(page), scripts.page_length([*map(len, page)])
        return dropped

    def _parked_tags(self, key: str) -> Iterator[tuple[float, bytes]]:
        for first in itertools.count(0, scripts.MESSAGES_A_SCRIPT):
            with self._server.reachable():
                last = first + scripts.MESSAGES_A_SCRIPT - 1
                page = self._client.zrange(key, first, last, withscores=True)
            yield from ((due, tag) for tag, due in page)
            if len(page) < scripts.MESSAGES_A_SCRIPT:
                return

    def _with_envelopes(
        self, tags: Iterator[tuple[float, bytes]]
    ) -> Iterator[tuple[float, bytes, bytes]]:
        count = 1
        while page := list(itertools.islice(tags, count)):
            with self._server.reachable():
                entries = self._client.hmget(self._keys.unacked, [tag for _, tag in page])
            for (due, tag), entry in zip(page, entries, strict=True):
                if fields := read_entry(entry or b""):
                    yield due, tag, fields[0]
            count = scripts.page_length([len(entry or b"") for entry in entries])

    def _run(self, script: scripts.Script, keys: Any, *values: Any) -> Any:
        with self._server.reachable():
            return self._client.eval(script.text, len(keys), *keys, *values)
