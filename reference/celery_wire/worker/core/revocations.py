"""The tasks that must not start (SAFE-017)."""

import json
from collections.abc import Mapping
from typing import Any

from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.task import TaskMessage

# Celery's worker keeps no more than this many, so more are not worth sending.
_MOST_LISTED = 50_000


class Revocations:
    """Revoked ids and stamps, each with the time at which it may be forgotten."""

    def __init__(self) -> None:
        # Oldest first.
        self.ids: dict[str, float] = {}
        self._stamps: dict[tuple[str, str], float] = {}

    def add(self, revocation: Revocation, until: float) -> None:
        for task_id in revocation.ids:
            self.ids[task_id] = max(until, self.ids.get(task_id, 0))
        for stamp in _pairs(revocation.stamps):
            self._stamps[stamp] = max(until, self._stamps.get(stamp, 0))

    def newest(self) -> list[str]:
        return list(self.ids)[-_MOST_LISTED:]

    def covers(self, task: TaskMessage) -> bool:
        if task.id in self.ids:
            return True
        return bool(self._stamps) and not self._stamps.keys().isdisjoint(_pairs(task.stamps))

    def forget_expired(self, now: float) -> None:
        self.ids = {task_id: until for task_id, until in self.ids.items() if until > now}
        self._stamps = {stamp: until for stamp, until in self._stamps.items() if until > now}


def _pairs(stamps: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, json.dumps(value, default=repr))
        for name, values in stamps.items()
        for value in listed(values)
        if value is not None
    ]
