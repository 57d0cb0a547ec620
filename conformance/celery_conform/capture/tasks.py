"""Checks one task message against the requirements on producers."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from celery_conform.capture.bodies import MSGPACK
from celery_conform.capture.model import UNREAD, Capture, Finding
from celery_conform.capture.schema_checks import check_schema, real_time, shown, typed_values

_HEADERS = {"headers.task": "TASK-001", "headers.id": "TASK-002"}
_BODY = {
    "body[0]": "TASK-005",
    "body[1]": "TASK-006",
    "body[2].callbacks": "FLOW-005",
    "body[2].errbacks": "FLOW-005",
    "body[2].chain": "FLOW-009",
    "body[2].chord": "FLOW-022",
}


def task_fields(capture: Capture) -> dict[str, Any]:
    """Protocol 1 has in its body what protocol 2 has in its headers."""
    is_v1 = "task" not in capture.headers and isinstance(capture.body, dict)
    return capture.body if is_v1 else capture.headers


def check_task(capture: Capture) -> Iterator[Finding]:
    fields = task_fields(capture)
    if fields is capture.body:
        yield from check_schema("task-body-v1", fields, "body", "TASK-022")
        yield from _times(fields, "body", "TASK-022")
    else:
        # With no body to go by, a message without the header could be in protocol 1.
        if "task" in fields or (capture.properties and capture.body is not UNREAD):
            yield from _headers(fields)
        yield from _body(capture.body)
    if capture.properties.get("content_type") != MSGPACK:
        yield from typed_values(capture.body, "body", "ENC-009")
    if capture.properties:
        yield from _properties(capture, fields.get("id"))


def _headers(headers: dict[str, Any]) -> Iterator[Finding]:
    for name in ("task", "id", "eta", "expires"):
        if isinstance(headers.get(name), bytes):
            yield Finding(f"headers.{name}", "is a byte array", "AMQP-003")
    yield from check_schema("task-headers-v2", headers, "headers", "TASK-007", _HEADERS)
    yield from _times(headers, "headers", "TASK-007")
    if "retries" not in headers:
        yield Finding("headers.retries", "is missing", "TASK-008")
    if not headers.get("root_id") and not headers.get("parent_id"):
        yield Finding("headers.root_id", "is not set", "TASK-010")


def _body(body: Any) -> Iterator[Finding]:
    if isinstance(body, dict) and "task" in body:
        yield Finding("headers.task", "is sent with a protocol 1 body", "TASK-023")
    elif body is not UNREAD:
        yield from check_schema("task-body-v2", body, "body", "TASK-004", _BODY)


def _times(fields: dict[str, Any], root: str, requirement: str) -> Iterator[Finding]:
    """What the caller asked for is not in the message, so a likely mistake is only a note."""
    for name, rule in (("eta", "LIFE-009"), ("expires", "LIFE-016")):
        value = fields.get(name)
        wrong = list(real_time(value, f"{root}.{name}", requirement))
        yield from wrong
        if isinstance(value, str) and not wrong and not datetime.fromisoformat(value).tzinfo:
            yield Finding(f"{root}.{name}", f"has no offset, and is taken for UTC (see {rule})")
    match fields.get("timelimit"):
        case [int() | float() as hard, int() | float() as soft] if 0 < hard < soft:
            problem = "has a soft limit above the hard one: are they swapped? (see LIFE-027)"
            yield Finding(f"{root}.timelimit", problem)


def _properties(capture: Capture, id: Any) -> Iterator[Finding]:
    correlation = capture.properties.get("correlation_id")
    if isinstance(id, str) and correlation != id:
        problem = f"is {shown(correlation)}, not the task id" if correlation else "is not set"
        yield Finding("properties.correlation_id", problem, "TASK-009")
    if capture.transport == "redis" and capture.properties.get("body_encoding") != "base64":
        yield Finding("properties.body_encoding", "is not base64", "REDIS-004")
    if capture.transport == "rabbitmq" and capture.properties.get("delivery_mode") != 2:
        yield Finding("properties.delivery_mode", "is not 2", "AMQP-006")
