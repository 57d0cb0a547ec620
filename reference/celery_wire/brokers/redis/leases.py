"""A worker's two leases on Redis, and the scripts that run under them."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from celery_wire.brokers.nonblocking import GRACE_SECONDS
from celery_wire.brokers.redis.keys import Keys

LEASE_SECONDS = 12


class Leases:
    """Ordinary claims lapse soon, so that their tasks run again soon (SAFE-002).

    Marked claims have a lease of their own that lasts for the grace period. When that one lapses
    their tasks fail, which must not happen to a worker that has only lost its connection.
    """

    def __init__(self, keys: Keys, worker: str) -> None:
        self.main = f"{worker}.{uuid.uuid4().hex}"
        self.marked = f"{self.main}.marked"
        self.sets = keys.claims(self.main), keys.claims(self.marked)
        self.keys = (keys.unacked, keys.unacked_index, keys.leases, *self.sets)

    def marking(self) -> tuple[str, float, float]:
        """The first values of `mark_next.lua`."""
        return self.marked, GRACE_SECONDS, time.time() + GRACE_SECONDS

    def arguments(
        self, keys: Sequence[str] = (), values: Sequence[bytes | str] = (), **request: Any
    ) -> tuple[list[str], list[bytes | str]]:
        """The keys and the values of a script that starts with `claims_prelude.lua`."""
        now = time.time()
        shared = {
            "lease": self.main,
            "marked_lease": self.marked,
            "seconds": LEASE_SECONDS,
            "grace": GRACE_SECONDS,
            # As text, since Lua would round a time when it turned the number into text.
            "now": repr(now),
            # A marked claim's score, so that no visibility timeout cuts the grace period short.
            "later": repr(now + GRACE_SECONDS),
        }
        return [*self.keys, *keys], [json.dumps(shared | request), *values]
