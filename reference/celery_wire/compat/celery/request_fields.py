"""A delivery in the forms that Celery's code expects: `self.request`, and a kombu message."""

from typing import Any

from kombu.message import Message

from celery_wire.protocol.headers import SENT_HEADER
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage, protocol_2
from celery_wire.protocol.task_reader import KNOWN_HEADERS


def request_fields(task: TaskMessage, hostname: str, delivery: Delivery | None) -> dict[str, Any]:
    """What Celery's worker gives its tracer."""
    properties = _properties(task, delivery)
    return {
        **_headers(task, delivery),
        "args": task.args,
        "kwargs": task.kwargs,
        "callbacks": task.callbacks,
        "errbacks": task.errbacks,
        "chain": task.chain,
        "chord": task.chord,
        "properties": properties,
        "reply_to": task.reply_to,
        "correlation_id": task.correlation_id,
        "delivery_info": _delivery_info(delivery) if delivery else {},
        "hostname": hostname,
        "is_eager": False,
    }


def kombu_message(task: TaskMessage, delivery: Delivery) -> Any:
    """It has no channel, so it cannot be acknowledged."""
    message = delivery.message
    made = Message(
        message.body,
        content_type=message.content_type,
        content_encoding=message.content_encoding,
        delivery_info=_delivery_info(delivery),
        properties=_properties(task, delivery),
    )
    # Afterwards, or kombu would decompress the body again, with no limit.
    made.headers = _headers(task, delivery) if task.id else dict(message.headers)
    return made


def _headers(task: TaskMessage, delivery: Delivery | None) -> dict[str, Any]:
    given = delivery.message.headers if delivery else {}
    if "task" not in given:
        return task.custom_headers | protocol_2(task)[0]
    if KNOWN_HEADERS.issuperset(given):
        headers = dict(given)
    else:
        headers = {k: v for k, v in given.items() if not str(k).startswith("celery-wire-")}
        _drop_traces_of_parking(headers)
    # A retry would copy these.
    headers.pop("redelivered", None)
    headers.pop(SENT_HEADER, None)
    # As we have read them. A producer can give a UUID, or a number as text.
    headers["id"], headers["retries"] = task.id, task.retries
    return headers


def _drop_traces_of_parking(headers: dict[str, Any]) -> None:
    """RabbitMQ names our queues in these. Before 5.7, Celery would show them to the task."""

    def is_ours(queue: object) -> bool:
        return str(queue).startswith("celery-wire.")

    for which in ("first", "last"):
        if is_ours(headers.get(f"x-{which}-death-queue")):
            for field in ("queue", "exchange", "reason"):
                headers.pop(f"x-{which}-death-{field}", None)
    if isinstance(deaths := headers.get("x-death"), list):
        headers["x-death"] = [
            each for each in deaths if not (isinstance(each, dict) and is_ours(each.get("queue")))
        ]
        if not headers["x-death"]:
            del headers["x-death"]


def _properties(task: TaskMessage, delivery: Delivery | None) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "reply_to": task.reply_to,
        "correlation_id": task.correlation_id,
        "priority": task.priority,
    }
    if delivery:
        message = delivery.message
        properties["content_type"] = message.content_type
        properties["content_encoding"] = message.content_encoding
        properties["delivery_mode"] = 2
        properties |= delivery.properties or {}
    return properties


def _delivery_info(delivery: Delivery) -> dict[str, Any]:
    return {
        "exchange": delivery.exchange,
        "routing_key": delivery.routing_key,
        "priority": delivery.message.priority,
        "redelivered": delivery.redelivered,
    }
