"""Counting the claims in `unacked` by queue, whichever worker has made them (REDIS-014)."""

import re
import time
from collections import Counter

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.entries import read_route
from celery_wire.brokers.redis.keys import Keys

# A parked task has an entry in `unacked` too, which is scored by its due time.
_PARKED_TAG = re.compile(rb"celery-wire\.[0-9a-f]{32}")
# A claim's score is at most this many seconds ahead: the grace period, and a clock that is fast.
_LATEST_SCORE = 300
# Counting more would take seconds.
_MOST_CLAIMS = 200_000


def count_claims(server: Server, keys: Keys) -> Counter[str] | None:
    """By the queue to which each would be restored. None if there are too many to count."""
    client, latest = server.client, time.time() + _LATEST_SCORE
    routes: Counter[tuple[str, str] | None] = Counter()
    with server.reachable():
        if (total := client.zcount(keys.unacked_index, "-inf", latest)) > _MOST_CLAIMS:
            return None
        # In one step, since workers keep changing the scores.
        indexed = client.zrange(keys.unacked_index, 0, total - 1) if total else []
        tags = [tag for tag in indexed if not _PARKED_TAG.fullmatch(tag)]
        done = 0
        while page := tags[done : done + scripts.MESSAGES_A_SCRIPT]:
            ends = client.eval(scripts.ENTRY_ENDS.text, 1, keys.unacked, *page)
            routes.update(map(read_route, ends))
            done += len(ends)
        counts: Counter[str] = Counter()
        for exchange, key in filter(None, routes):
            bound = client.smembers(keys.bindings(exchange)) if exchange else ()
            for queue in Bindings(keys).queues(exchange, key, bound) or [key]:
                counts[queue] += routes[exchange, key]
    return counts
