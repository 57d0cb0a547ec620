"""Watches a Redis database through MONITOR, which shows the commands of scripts too."""

import codecs
import json
import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from threading import Event
from typing import Any

import redis

from celery_conform.capture import bodies
from celery_conform.capture.model import Capture, CaptureError, Finding, as_object
from celery_conform.capture.parsing import from_envelope, is_envelope
from celery_conform.capture.schema_checks import shown

Observation = tuple[str, Callable[[], Capture]]

LIMITS = (
    "Not shown: what was sent before now, other databases (results can be in one), "
    "and who takes a message. MONITOR slows a busy Redis."
)
_LINE = re.compile(rb'[\d.]+ \[(\d+) (.*?)\] (".*)', re.DOTALL)
_ARGUMENT = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_RESULT_KEY = "celery-task-meta-"
_BROADCAST = re.compile(r"celery\.pidbox$|celeryev(/|$)")


def watch(
    url: str, stop: Event, announce: Callable[[str], None]
) -> Generator[Observation, None, None]:
    # redis-py's own Monitor joins a command's arguments with spaces, which loses their bounds.
    try:
        pool = redis.ConnectionPool.from_url(url, protocol=2, socket_timeout=30)
        pool.make_connection()  # Tries the URL's options, without connecting.
    except (TypeError, ValueError) as error:
        raise CaptureError(f"the URL has a wrong option: {error}") from None
    try:
        connection: Any = pool.get_connection()
        connection.send_command("MONITOR")
        connection.read_response()
        announce(LIMITS)
        while not stop.is_set():
            if not connection.can_read(timeout=1):
                continue
            line = _LINE.match(connection.read_response())
            if line and int(line[1]) == int(connection.db):
                words = [codecs.escape_decode(word)[0] for word in _ARGUMENT.findall(line[3])]
                yield from _observations(words, in_script=line[2] == b"lua")
    except redis.RedisError as error:
        raise CaptureError(str(error)) from None
    finally:
        pool.disconnect()


def _observations(words: list[bytes], in_script: bool) -> Iterator[Observation]:
    if len(words) < 3:
        return
    command, key = words[0].decode(errors="replace").upper(), words[1].decode(errors="replace")
    place = f"{command} {key}"
    if command in ("LPUSH", "RPUSH") or (command == "PUBLISH" and _BROADCAST.search(key)):
        for data in words[2:]:
            if is_envelope(value := _parsed(data)):
                # A worker's script rightly puts a task that is due at the head of its queue.
                yield place, partial(_envelope, value, command == "RPUSH" and not in_script)
            elif command == "PUBLISH" or key == "celery":
                yield place, partial(_not_an_envelope, command, key)
    elif command in ("SET", "SETNX", "SETEX", "PSETEX") and _RESULT_KEY in key:
        yield place, partial(_result, key, words[-1] if command.endswith("EX") else words[2])


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _envelope(envelope: dict[str, Any], pushed_to_head: bool) -> Capture:
    capture = from_envelope(envelope)
    if pushed_to_head and capture.kind == "task" and not capture.headers.get("redelivered"):
        capture.findings.append(Finding("command", "is RPUSH, for a new message", "REDIS-002"))
    return capture


def _not_an_envelope(command: str, key: str) -> Capture:
    finding = partial(Finding, "value", "is not a JSON envelope")
    if command != "PUBLISH":
        return Capture("task", findings=[finding("REDIS-001")])
    if key.endswith("pidbox"):
        return Capture("control request", findings=[finding("CTRL-012")])
    return Capture("event", findings=[finding("EVENT-001")])


def _result(key: str, data: bytes) -> Capture:
    try:
        capture = Capture("result", bodies.decode(data, bodies.JSON, None))
    except bodies.Undecodable as error:
        return Capture("result", findings=[Finding("body", error.finding.problem, "RESULT-001")])
    id = as_object(capture.body).get("task_id")
    if isinstance(id, str) and not key.endswith(_RESULT_KEY + id):
        problem = f"is {shown(id)}, which is not the id in the key"
        capture.findings.append(Finding("body.task_id", problem, "RESULT-001"))
    return capture
