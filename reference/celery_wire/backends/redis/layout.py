"""The backend's keys, and the scripts that write them with their arguments. No I/O."""

import math
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from celery_wire.brokers.redis.scripts import Script, load_script
from celery_wire.brokers.urls import split_urls
from celery_wire.protocol.results import Record
from celery_wire.protocol.workflows.chords import ChordPart, ChordSize
from celery_wire.settings import Settings

ScriptCall = tuple[Script, list[str], list[Any]]

_STORE = load_script(__package__, "store")
_OPEN_CHORDS = load_script(__package__, "open_chords")
_JOIN_CHORD = load_script(__package__, "join_chord")
_CLOSE_CHORD = load_script(__package__, "close_chord")
# A chord's keys are deleted when it ends. This lifetime only clears away those of purged chords.
_ABANDONED_AFTER = 30 * 86400
# The lifetimes that Celery gives a claim, and the mark of a finished chord.
_CLAIM_SECONDS = 10
_DONE_SECONDS = 300
# The parts, the members counted, the size, a correction to it, and the claim.
_SUFFIXES = (".j", ".d", ".s", ".t", ".c")


class Layout:
    """The same keys as Celery's, so that both kinds of worker can share a chord."""

    def __init__(self, url: str, settings: Settings) -> None:
        # If the broker is full, only storing outcomes lets its tasks be acknowledged, and go.
        self.is_broker = int(_address(url) == _address(settings.broker_url or ""))
        self._lifetime = settings.result_expires or 0
        prefix = settings.result_key_prefix  # RESULT-011
        self._prefix = prefix + "_" if prefix and prefix[-1] not in ":_-." else prefix

    def result_key(self, task_id: str) -> str:
        return f"{self._prefix}celery-task-meta-{task_id}"

    def group_key(self, group_id: str) -> str:
        return f"{self._prefix}celery-taskset-meta-{group_id}"

    def chord_keys(self, group_id: str) -> list[str]:
        return [self.group_key(group_id) + suffix for suffix in _SUFFIXES]

    def store(self, records: Sequence[Record], only_waiting: bool = False) -> ScriptCall:
        keys = [self.result_key(record.task_id) for record in records]
        payloads = (record.payload for record in records)
        return _STORE, keys, [self._lifetime, int(only_waiting), self.is_broker, *payloads]

    def open_chords(self, sizes: Sequence[ChordSize], anew: bool, by_worker: bool) -> ScriptCall:
        keys = [self.group_key(each.group_id) + end for each in sizes for end in (".s", ".c")]
        values = [
            v for each in sizes for v in (each.size, _ABANDONED_AFTER + math.ceil(each.delay))
        ]
        return _OPEN_CHORDS, keys, [int(anew), int(by_worker and self.is_broker), *values]

    def join_chord(self, part: ChordPart) -> ScriptCall:
        score = "+inf" if part.index is None else part.index
        member = [f"{part.task_id}:{score}", score, part.payload]
        claim = [uuid.uuid4().hex, _CLAIM_SECONDS]
        values = [*member, _ABANDONED_AFTER, *claim, self.is_broker]
        return _JOIN_CHORD, self.chord_keys(part.group_id), values

    def close_chord(self, group_id: str) -> ScriptCall:
        return _CLOSE_CHORD, self.chord_keys(group_id), [_DONE_SECONDS]


def _address(url: str) -> tuple[str | None, int]:
    parts = urlsplit(split_urls(url)[0])
    if parts.scheme == "redis+socket":
        return parts.path, 0
    return "127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port or 6379
