"""The tasks that must not start (SAFE-017)."""

import json
from collections.abc import Mapping
from typing import Any

from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.task import TaskMessage

# Celery's worker keeps no more than this many, so more are not worth sending.
_MOST_LISTED = 50_000
# The bytes that a UUID takes in a list, with some to spare for the rest of the message.
_ID_SIZE = 50


class Revocations:
    """Revoked ids and stamps, each with the time at which it may be forgotten."""

    def __init__(self) -> None:
        # Oldest first.
        self.ids: dict[str, float] = {}
        # For each id that is known only from a peer's hello: how many newer ones came with it.
        self._peer_ranks: dict[str, int] = {}
        self._stamps: dict[tuple[str, str], float] = {}

    def add(self, revocation: Revocation, until: float) -> None:
        for position, task_id in enumerate(revocation.ids, 1):
            if not revocation.from_peer:
                self._peer_ranks.pop(task_id, None)
                self.ids[task_id] = max(until, self.ids.pop(task_id, 0))
                continue
            if task_id not in self.ids:
                self._peer_ranks[task_id] = len(revocation.ids) - position
            self.ids[task_id] = max(until, self.ids.get(task_id, 0))
        for stamp in _pairs(revocation.stamps):
            self._stamps[stamp] = max(until, self._stamps.get(stamp, 0))

    def newest(self, size_limit: int) -> list[str]:
        """As many ids as a message of this size should list, the newest last.

        A peer's ids can be of any age, so they count as older than those of every revoke, and the
        newest of each hello come before the older ones of any other.
        """
        ranks = self._peer_ranks
        from_peers = sorted(ranks, key=ranks.__getitem__, reverse=True)
        ordered = from_peers + [task_id for task_id in self.ids if task_id not in ranks]
        return ordered[-min(_MOST_LISTED, size_limit // _ID_SIZE or 1) :]

    def covers(self, task: TaskMessage) -> bool:
        if task.id in self.ids:
            return True
        return bool(self._stamps) and not self._stamps.keys().isdisjoint(_pairs(task.stamps))

    def forget_expired(self, now: float) -> None:
        self.ids = {task_id: until for task_id, until in self.ids.items() if until > now}
        self._peer_ranks = {each: n for each, n in self._peer_ranks.items() if each in self.ids}
        self._stamps = {stamp: until for stamp, until in self._stamps.items() if until > now}


def _pairs(stamps: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, json.dumps(value, default=repr))
        for name, values in stamps.items()
        for value in listed(values)
        if value is not None
    ]
