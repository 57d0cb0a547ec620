"""Parses a Redis envelope, an AMQP delivery or a saved body, and works out the message's kind."""

import base64
from dataclasses import replace
from typing import Any

from celery_conform.capture import bodies
from celery_conform.capture.model import Capture, CaptureError, Finding, Kind, as_object
from celery_conform.capture.schema_checks import check_schema

# The requirements on envelopes and encodings apply only to producers. For other kinds of message,
# the same defects are reported under these requirements.
_HOW_TO_SEND: dict[Kind, str] = {
    "rpc result": "RESULT-022",
    "event": "EVENT-001",
    "control request": "CTRL-012",
    "control reply": "CTRL-002",
}
_EXCHANGES: dict[str, Kind] = {
    "celeryev": "event",
    "celery.pidbox": "control request",
    "reply.celery.pidbox": "control reply",
}
_PROPERTIES = {
    "properties.correlation_id": "TASK-009",
    "properties.reply_to": "RESULT-021",
    "properties.priority": "ROUTE-008",
}


def is_envelope(value: Any) -> bool:
    marks = {"body", "content-type", "content-encoding", "headers", "properties"}
    return len(marks & as_object(value).keys()) >= 2


def from_saved(value: Any) -> Capture:
    """Parses a message in any of the file formats that `validate` accepts."""
    match value:
        case {"payload": str(text), "payload_encoding": encoding, "properties": properties}:
            try:
                data = base64.b64decode(text) if encoding == "base64" else text.encode()
            except ValueError as error:
                raise CaptureError(f"the payload is not in its encoding: {error}") from None
            exchange, key = str(value.get("exchange", "")), str(value.get("routing_key", ""))
            return from_amqp(data, as_object(properties), exchange, key, "task")
        case {"body": list() | dict(), "properties": {"content_type": _}}:
            return _from_decoded(value)
        case _ if is_envelope(value):
            return from_envelope(value)
    kind = _kind_of_body(value)
    if kind is None:
        keys = f" (its keys are {', '.join(list(value)[:8])})" if as_object(value) else ""
        raise CaptureError(
            f"this is not an envelope, a task, a result, an event or a control message{keys}"
        )
    return Capture(kind, value)


def from_envelope(envelope: dict[str, Any]) -> Capture:
    properties = as_object(envelope.get("properties"))
    route = as_object(properties.get("delivery_info"))
    capture = Capture(
        transport="redis",
        headers=as_object(envelope.get("headers")),
        properties=properties | {"content_type": envelope.get("content-type")},
        exchange=str(route.get("exchange") or ""),
        routing_key=str(route.get("routing_key") or ""),
    )
    text = envelope.get("body")
    # Decoding checks base64 in far less memory than the schema's pattern does.
    outline = envelope | {"body": ""} if isinstance(text, str) else envelope
    by_field = _PROPERTIES | {
        "content-type": "ENC-001",
        "content-encoding": _encoding_requirement(capture),
        "properties.delivery_tag": "REDIS-005",
        "properties.delivery_info": "REDIS-006",
    }
    capture.findings += check_schema("redis-envelope", outline, "", "REDIS-003", by_field)
    if isinstance(text, str):
        _unwrap(capture, text)
    return _classified(capture, "task")


def _unwrap(capture: Capture, text: str) -> None:
    in_base64 = capture.properties.get("body_encoding") == "base64"
    if not in_base64 and _looks_like_base64(text):
        problem = "is not base64, but the body is in base64"
        capture.findings.append(Finding("properties.body_encoding", problem, "REDIS-003"))
        in_base64 = True
    try:
        data = base64.b64decode(text, validate=True) if in_base64 else text.encode()
    except ValueError as error:
        problem = f"is not in the encoding that body_encoding gives: {error}"
        capture.findings.append(Finding("body", problem, "REDIS-003"))
    else:
        _decode(capture, data)


def _looks_like_base64(text: str) -> bool:
    try:
        return base64.b64decode(text, validate=True).startswith((b"[", b"{"))
    except ValueError:
        return False


def from_amqp(
    data: bytes, properties: dict[str, Any], exchange: str, routing_key: str, otherwise: Kind
) -> Capture:
    """`properties` includes the headers. `otherwise` is the kind to assume if none is evident."""
    capture = Capture(
        transport="rabbitmq",
        headers=as_object(properties.get("headers")),
        properties=properties,
        exchange=exchange,
        routing_key=routing_key,
    )
    _check_properties(capture)
    _decode(capture, data)
    return _classified(capture, otherwise)


def _from_decoded(message: dict[str, Any]) -> Capture:
    """Parses a message in the form of the schema `task-message`."""
    headers = as_object(message.get("headers"))
    capture = Capture("task", message["body"], None, headers, message["properties"])
    _check_properties(capture)
    return capture


def _check_properties(capture: Capture) -> None:
    by_field = _PROPERTIES | {
        "properties.content_type": "ENC-001",
        "properties.content_encoding": _encoding_requirement(capture),
        "properties.delivery_mode": "AMQP-006",
        "properties.expiration": "AMQP-014",
    }
    capture.findings += check_schema(
        "task-properties", capture.properties, "properties", "AMQP-002", by_field
    )


def _encoding_requirement(capture: Capture) -> str:
    return "ENC-014" if capture.properties.get("content_type") == bodies.MSGPACK else "ENC-002"


def _decode(capture: Capture, data: bytes) -> None:
    content_type = capture.properties.get("content_type")
    try:
        capture.body = bodies.decode(data, content_type, capture.headers.get("compression"))
    except bodies.Undecodable as error:
        capture.findings.append(error.finding)
        return
    if content_type not in (bodies.JSON, bodies.MSGPACK):
        field = "content-type" if capture.transport == "redis" else "properties.content_type"
        # JSON text is YAML too.
        if content_type != "application/x-yaml":
            capture.findings.append(Finding(field, "does not say that the body is JSON", "ENC-001"))
        else:
            capture.findings.append(Finding(field, "is YAML, which the spec does not cover"))


def _classified(capture: Capture, otherwise: Kind) -> Capture:
    if "task" in capture.headers:
        capture.kind = "task"
    elif capture.exchange in _EXCHANGES:
        capture.kind = _EXCHANGES[capture.exchange]
    elif "ticket" in capture.headers:
        capture.kind = "control reply"
    else:
        kind = _kind_of_body(capture.body) or otherwise
        capture.kind = "rpc result" if kind == "result" else kind
    if capture.kind == "other":
        capture.findings = []
    elif capture.kind != "task":
        capture.findings = [
            replace(finding, requirement=finding.requirement and _HOW_TO_SEND[capture.kind])
            for finding in capture.findings
        ]
    return capture


def _kind_of_body(body: Any) -> Kind | None:
    match body:
        case {"task": _} | [list(), *_]:
            return "task"
        case {"method": _} | {"arguments": _, "destination": _}:
            return "control request"
        case {"type": _, "hostname": _} | {"type": _, "timestamp": _} | [{"type": _}, *_]:
            return "event"
        case {"hostname": _, "timestamp": _} | {"type": _, "uuid": _}:
            return "event"
        case {"task_id": _} | {"status": _, "result": _}:
            return "result"
        case dict() if len(body) == 1 and "@" in str(next(iter(body))):
            return "control reply"
    return None
