"""The calls that are recorded, and what each is an example of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from celery import chord, group

HEADERS, BODY, PROPERTIES = "task-headers-v2", "task-body-v2", "task-properties"
BODY_V1, ENVELOPE, SIGNATURE = "task-body-v1", "redis-envelope", "signature"
TYPED_VALUE, RESULT, EXCEPTION = "typed-value", "result", "exception"

TYPED_VALUES = (
    datetime(2030, 1, 2, 3, 4, 5, 678000, UTC),
    date(2030, 1, 2),
    time(3, 4, 5),
    Decimal("19.90"),
    UUID("c0ffee00-1234-4abc-8def-0123456789ab"),
    b"text",
    b"\xff\x00",
)


@dataclass(frozen=True)
class Scenario:
    """One call to record, and the number of messages and results that it causes."""

    name: str
    # Given Celery's `app.signature`, returns the call to send.
    call: Callable[[Any], Any]
    # Every message is a task-message example; these are the further schemas that it illustrates.
    shows: tuple[str, ...] = ()
    messages: int = 1
    # With no result to wait for, the message is not passed on to the worker.
    results: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    brokers: tuple[str, ...] = ("redis", "rabbitmq")


def stamped(signature: Any) -> Any:
    signature.stamp(tenant="acme")
    return signature


SCENARIOS = (
    Scenario(
        "plain",
        lambda s: s("proj.add", (2, 3)),
        (HEADERS, BODY, PROPERTIES, ENVELOPE, RESULT),
        results=1,
    ),
    Scenario("kwargs", lambda s: s("proj.add", (2,), {"y": 3}), (BODY,)),
    Scenario(
        "options",
        lambda s: s("proj.add", (2, 3), shadow="sum", ignore_result=True, headers={"trace": "a1"}),
        (HEADERS,),
    ),
    Scenario(
        "eta-and-expires",
        lambda s: s("proj.add", (2, 3), countdown=60, expires=3600),
        (HEADERS, PROPERTIES),
    ),
    Scenario(
        "time-limits",
        lambda s: s("proj.add", (2, 3), time_limit=30, soft_time_limit=20),
        (HEADERS,),
    ),
    Scenario("priority", lambda s: s("proj.add", (2, 3), priority=2), (PROPERTIES,)),
    Scenario(
        "msgpack", lambda s: s("proj.add", (2, 3), serializer="msgpack"), (PROPERTIES, ENVELOPE)
    ),
    Scenario(
        "compressed", lambda s: s("proj.add", (2, 3), compression="zlib"), (HEADERS, ENVELOPE)
    ),
    Scenario(
        "typed", lambda s: s("proj.echo", TYPED_VALUES), (BODY, TYPED_VALUE, RESULT), results=1
    ),
    Scenario("failing", lambda s: s("proj.fail"), (RESULT, EXCEPTION), results=1),
    Scenario("unregistered", lambda s: s("proj.missing"), (RESULT, EXCEPTION), results=1),
    Scenario("progress", lambda s: s("proj.report_progress"), (RESULT,), results=3),
    Scenario(
        "retry",
        lambda s: s("proj.retry_once", ("no route to host",)),
        (ENVELOPE, RESULT, EXCEPTION),
        messages=2,
        results=2,
    ),
    Scenario(
        "retry-without-error",
        lambda s: s("proj.retry_once", (None,)),
        (RESULT,),
        messages=2,
        results=2,
    ),
    Scenario(
        "replace",
        lambda s: s("proj.replace_with_add"),
        messages=2,
        results=1,
        brokers=("redis",),  # Over rpc, the replacement's result does not reach the caller.
    ),
    Scenario(
        "links",
        lambda s: s("proj.add", (2, 3), link=s("proj.add", (10,)), link_error=s("proj.echo")),
        (BODY, SIGNATURE),
    ),
    Scenario(
        "nested-group",
        lambda s: s("proj.add", (2, 3), link=group(s("proj.add", (1,)), s("proj.add", (2,)))),
        (SIGNATURE,),
    ),
    Scenario(
        "chain",
        lambda s: s("proj.add", (2, 3)) | s("proj.add", (4,)) | s("proj.echo", immutable=True),
        (BODY, SIGNATURE, RESULT),
        messages=3,
        results=3,
    ),
    Scenario(
        "chord",
        lambda s: chord([s("proj.add", (1, 2)), s("proj.add", (3, 4))], s("proj.echo")),
        (BODY, RESULT),
        messages=3,
        results=3,
        brokers=("redis",),  # The rpc backend has no chords.
    ),
    Scenario(
        "expired",
        lambda s: s("proj.add", (2, 3), expires=datetime(2020, 1, 1, tzinfo=UTC)),
        (RESULT, EXCEPTION),
        results=1,
        brokers=("redis",),  # RabbitMQ drops the message before a worker sees it.
    ),
    Scenario(
        "stamped-extended",
        lambda s: stamped(s("proj.add", (2,), {"y": 3})),
        (HEADERS, RESULT),
        results=1,
        settings={"result_extended": True},
    ),
    Scenario(
        "v1-plain",
        lambda s: s("proj.add", (2, 3)),
        (BODY_V1, ENVELOPE),
        results=1,
        settings={"task_protocol": 1},
    ),
    Scenario(
        "v1-options",
        lambda s: s(
            "proj.add", (2, 3), countdown=60, expires=3600, time_limit=30, link=s("proj.echo")
        ),
        (BODY_V1,),
        settings={"task_protocol": 1},
    ),
)
