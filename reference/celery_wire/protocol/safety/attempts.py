"""How attempts are named and recorded, so that they can be counted across workers (SAFE-006)."""

import hashlib
import json
from typing import Literal

import msgspec
from msgspec import Struct

from celery_wire.protocol.task import TaskMessage

# Seconds for which a count is kept after it last changed.
ATTEMPTS_LIFETIME = 7 * 86400

# The queue, the task's id, its `retries` and its `replaced_task_nesting`.
MessageKey = tuple[str, str, int, int]


class AttemptsRecord(Struct, frozen=True):
    """Changes to the counts: those of `ended` are deleted, then each of `started` rises by one."""

    started: list[str] = []
    ended: list[str] = []
    version: Literal[1] = 1


def message_key(queue: str, task: TaskMessage) -> MessageKey:
    """What a redelivery has in common with the original, unlike a retry or a replacement."""
    return queue, task.id, task.retries, task.replaced_task_nesting


def fingerprint(key: MessageKey) -> str:
    """The key, as a name that any broker accepts."""
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def write_attempts(record: AttemptsRecord) -> bytes:
    return msgspec.json.encode(record)


def read_attempts(body: bytes) -> AttemptsRecord:
    """A record that cannot be read changes nothing."""
    try:
        return msgspec.json.decode(body, type=AttemptsRecord)
    except (msgspec.DecodeError, UnicodeError):
        return AttemptsRecord()
