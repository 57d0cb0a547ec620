"""The record in which a Celery app's unsent messages are saved in its result backend."""

from datetime import UTC, datetime
from decimal import Decimal

from celery_wire.compat.celery.outbox import read_record, write_record
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Queue, Route, Send

HEADERS = {"id": "t", "at": datetime(2020, 1, 2, tzinfo=UTC), "cost": Decimal("1.10"), "b": b"\xff"}
QUEUE = Queue("urgent", Exchange("jobs", "topic"), "u.#", queue_arguments={"x-max-priority": 5})
ROUTE = Route("jobs", "u.now", (QUEUE,), mandatory=False)


def test_a_record_holds_any_body_and_typed_headers():
    sends = [
        Send(ROUTE, Message(body, "application/x-msgpack", "binary", HEADERS, "t", "r", 3, False))
        for body in (b"\x93\x00\xff", b"text", b"")
    ]
    assert read_record(write_record(sends)) == sends


def test_a_record_of_version_1_opens():
    stored = """{"version": 1, "sends": [{
        "route": {"exchange": "jobs", "routing_key": "u.now", "mandatory": false, "lifetime": null,
            "declare": [{"name": "urgent", "routing_key": "u.#", "max_priority": null,
                "exchange": {"name": "jobs", "type": "topic", "durable": true},
                "type": "classic", "queue_arguments": {"x-max-priority": 5}}]},
        "message": {"body": {"__type__": "bytes", "__value__": "[]"},
            "content_type": "application/json", "content_encoding": "utf-8", "headers": {"id": "t"},
            "correlation_id": "t", "reply_to": null, "priority": 0, "persistent": true}}]}"""
    message = Message(b"[]", "application/json", "utf-8", {"id": "t"}, "t")
    assert read_record(stored) == [Send(ROUTE, message)]
