"""Checks captured messages in order, including the rules that span several messages."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from celery_conform.capture.model import UNREAD, Capture, Finding, as_object
from celery_conform.capture.schema_checks import (
    check_schema,
    child,
    contents,
    has_schema,
    real_time,
    shown,
)
from celery_conform.capture.tasks import check_task, task_fields

MAX_ENTRIES = 100_000
_FINAL = ("SUCCESS", "FAILURE", "REVOKED")
_EVENT_FIELDS = {"name": "EVENT-004", "exception": "EVENT-007"}


class BoundedDict(OrderedDict[str, Any]):
    """A dictionary that drops its oldest entries, so that a tap can run for days."""

    def first(self, key: str, value: Any) -> Any:
        """Stores the value unless the key has one, and returns the stored value."""
        kept = self.setdefault(key, value)
        if len(self) > MAX_ENTRIES:
            self.popitem(last=False)
        return kept


class Checker:
    """Checks messages, and remembers delivery tags and tickets to find those that are reused."""

    def __init__(self) -> None:
        self._tags = BoundedDict()
        self._tickets = BoundedDict()

    def check(self, capture: Capture, place: str) -> list[Finding]:
        """The first finding on each field. Later findings name this message by `place`."""
        findings: dict[str, Finding] = {}
        for finding in [*capture.findings, *self._check(capture, place)]:
            earlier = findings.get(finding.field)
            if earlier is None or (finding.requirement and not earlier.requirement):
                findings[finding.field] = finding
        return list(findings.values())

    def _check(self, capture: Capture, place: str) -> Iterator[Finding]:
        if capture.kind == "task":
            yield from check_task(capture)
            yield from self._tag(capture, place)
        elif capture.body is not UNREAD:
            match capture.kind:
                case "result":
                    yield from _stored_result(capture.body)
                case "rpc result":
                    yield from _rpc_result(capture)
                case "event":
                    yield from _events(capture)
                case "control request":
                    yield from self._request(capture.body, place)
                case "control reply":
                    yield from self._reply(capture)

    def _tag(self, capture: Capture, place: str) -> Iterator[Finding]:
        tag = capture.properties.get("delivery_tag")
        if capture.transport != "redis" or not isinstance(tag, str):
            return
        # A message that is restored, or routed to several queues, rightly keeps its tag.
        fields = task_fields(capture)
        identity = _digest([fields.get("id"), fields.get("retries"), capture.body])
        first_identity, first_place = self._tags.first(tag, (identity, place))
        if identity != first_identity:
            problem = f"is {shown(tag)}, as in another message ({first_place})"
            yield Finding("properties.delivery_tag", problem, "REDIS-005")

    def _request(self, body: Any, place: str) -> Iterator[Finding]:
        addressing = dict.fromkeys(["body.destination", "body.pattern", "body.matcher"], "CTRL-013")
        replying = dict.fromkeys(["body.ticket", "body.reply_to"], "CTRL-014")
        yield from check_schema("control-request", body, "body", "CTRL-012", addressing | replying)
        request = as_object(body)
        method, ticket = str(request.get("method")), request.get("ticket")
        if has_schema(schema := f"control-{method}-arguments"):
            yield from _arguments(schema, as_object(request.get("arguments")))
        if request.get("pattern") and not request.get("matcher"):
            yield Finding("body.matcher", "is not set, but there is a pattern", "CTRL-013")
        if isinstance(ticket, str):
            identity = _digest(body)
            _, first_identity, first_place = self._tickets.first(ticket, (method, identity, place))
            if identity != first_identity:
                problem = f"is {shown(ticket)}, as in another request ({first_place})"
                yield Finding("body.ticket", problem, "CTRL-014")

    def _reply(self, capture: Capture) -> Iterator[Finding]:
        yield from check_schema("control-reply", capture.body, "body", "CTRL-002")
        ticket = capture.headers.get("ticket")
        if not isinstance(ticket, str):
            if capture.transport:
                yield Finding("headers.ticket", "is missing, or not a string", "CTRL-002")
        elif ticket in self._tickets:
            method = self._tickets[ticket][0]
            for node, value in as_object(capture.body).items():
                if has_schema(schema := f"control-{method}-reply") and not _is_error(value):
                    requirement = _ANSWERS.get(method)
                    yield from check_schema(schema, value, child("body", node), requirement)


# The requirement that defines each command's reply. For other commands a wrong reply is a note.
_ANSWERS = {
    "ping": "CTRL-001",
    "active": "CTRL-023",
    "reserved": "CTRL-024",
    "scheduled": "CTRL-025",
    "query_task": "CTRL-026",
    "registered": "CTRL-027",
    "active_queues": "CTRL-028",
    "stats": "CTRL-029",
    "conf": "CTRL-030",
    "report": "CTRL-030",
    "clock": "CTRL-031",
    "revoked": "CTRL-036",
}


def _arguments(schema: str, arguments: dict[str, Any]) -> Iterator[Finding]:
    """A wrong or missing value may be the caller's mistake, so it is only a note.

    A required argument that is sent under a wrong name breaks CTRL-012.
    """
    definition = contents(schema)
    unknown = sorted(map(str, arguments.keys() - definition.get("properties", {}).keys()))
    for name in definition.get("required", []):
        if unknown and name not in arguments:
            problem = f"is missing, and the command takes no {shown(unknown[0])}"
            yield Finding(f"body.arguments.{name}", problem, "CTRL-012")
    yield from check_schema(schema, arguments, "body.arguments", None)


def _is_error(value: Any) -> bool:
    return isinstance(as_object(value).get("error"), str)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()


def _stored_result(body: Any) -> Iterator[Finding]:
    record = as_object(body)
    status, value = record.get("status"), record.get("result")
    extras = [f"body.{name}" for name in ("traceback", "children", "date_done")]
    by_field = dict.fromkeys(extras, "RESULT-005")
    by_field["body.result"] = "RESULT-003" if status == "SUCCESS" else "RESULT-004"
    yield from check_schema("result", body, "body", "RESULT-001", by_field)
    yield from real_time(record.get("date_done"), "body.date_done", "RESULT-005")
    if status in _FINAL:
        for field in extras:
            if field.removeprefix("body.") not in record:
                yield Finding(field, "is missing", "RESULT-006")
    if status in ("FAILURE", "REVOKED") and isinstance(value, dict):
        if "exc_module" not in value:
            yield Finding("body.result.exc_module", "is missing", "RESULT-006")
        if not isinstance(value.get("exc_message"), list):
            yield Finding("body.result.exc_message", "is not an array", "RESULT-006")


def _rpc_result(capture: Capture) -> Iterator[Finding]:
    yield from check_schema("result", capture.body, "body", "RESULT-023")
    if not capture.properties.get("correlation_id"):
        yield Finding("properties.correlation_id", "is not set", "RESULT-022")


def _events(capture: Capture) -> Iterator[Finding]:
    if isinstance(capture.body, list):
        key = "task.multi"
        for index, event in enumerate(capture.body):
            yield from _event(event, child("body", index))
        yield from check_schema("event-batch", capture.body, "body", "EVENT-001")
        requirement = "EVENT-001"
    else:
        type = str(as_object(capture.body).get("type"))
        key = type.replace("-", ".")
        yield from _event(capture.body, "body")
        requirement = _event_requirement(type, "EVENT-001")
    if capture.transport and capture.routing_key != key:
        problem = f"is {shown(capture.routing_key)}, not {shown(key)}"
        yield Finding("routing_key", problem, requirement)


def _event(event: Any, root: str) -> Iterator[Finding]:
    type = str(as_object(event).get("type"))
    requirement = _event_requirement(type, "EVENT-002")
    by_field = {child(root, name): id for name, id in _EVENT_FIELDS.items() if type != "task-sent"}
    yield from check_schema("event", event, root, requirement, by_field)
    if type.startswith(("task-", "worker-")) and type != "task-sent" and "clock" not in event:
        yield Finding(child(root, "clock"), "is missing", requirement)


def _event_requirement(type: str, of_task_events: str) -> str:
    if type == "task-sent":
        return "EVENT-011"
    return "EVENT-012" if type.startswith("worker-") else of_task_events
