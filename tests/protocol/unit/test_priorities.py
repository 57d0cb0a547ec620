import json
from datetime import UTC, datetime

import pytest

from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.priorities import PriorityConverter
from celery_wire.protocol.routing import Queue, Router

NINE, THREE = Queue("nine", max_priority=9), Queue("three", max_priority=3)
QUEUE_NAMED = Router([NINE, THREE], {}, "nine").queue
TO_REDIS, TO_RABBITMQ = (PriorityConverter(way, QUEUE_NAMED, Limits()) for way in (True, False))


@pytest.mark.parametrize(
    ("converter", "queue", "expected"),
    [
        (TO_RABBITMQ, NINE, {-1: 9, 0: 9, 1: 8, 6: 3, 9: 0, 200: 0}),
        (TO_RABBITMQ, THREE, {0: 3, 3: 2, 6: 1, 9: 0}),
        (TO_RABBITMQ, Queue("q", max_priority=255), {0: 9, 9: 0}),
        (TO_RABBITMQ, Queue("q"), {0: 9, 9: 0}),
        (TO_REDIS, NINE, {0: 9, 1: 8, 6: 3, 9: 0, 200: 0}),
        (TO_REDIS, THREE, {0: 9, 1: 6, 2: 3, 3: 0, 9: 0}),
        (TO_REDIS, Queue("q", queue_arguments={"x-max-priority": 1}), {0: 9, 1: 0}),
        (TO_REDIS, Queue("q", type="quorum"), {0: 9, 9: 0}),
        (TO_REDIS, Queue("q"), {0: 0, 5: 0, 9: 0}),
    ],
)
def test_a_messages_priority(converter, queue, expected):
    converted = {p: converter.convert(Message(b"", priority=p), queue).priority for p in expected}
    assert converted == expected


def embed(priority, in_three):
    def call(**options):
        # What a task is given as an argument is data, even if it looks like a signature.
        kwargs = {"tasks": [{"options": {"priority": 2}}]}
        return {"task": "t", "kwargs": kwargs, "options": {"priority": priority, **options}}

    def composite(kind, **parts):
        return call() | {"subtask_type": kind, "kwargs": parts}

    header = composite("group", tasks=[call(), composite("chain", tasks=[call()])])
    return {
        "callbacks": [call(link=[call()], link_error=call()), call(priority=None)],
        "errbacks": call(queue="three", priority=in_three),
        "chain": [composite("chord", header=header, body=call(chord=call())), {"task": "t"}, 7],
        "chord": call(chain=[call()]),
    }


@pytest.mark.parametrize(
    ("serializer", "compression", "value"),
    [("json", None, datetime(2030, 1, 2, tzinfo=UTC)), ("msgpack", "bzip2", {1: b"\xff"})],
)
@pytest.mark.parametrize("protocol", [1, 2])
def test_the_priorities_of_embedded_signatures(serializer, compression, value, protocol):
    def body(embed):
        args, kwargs = [value], {"priority": 2}
        return [args, kwargs, embed] if protocol == 2 else {"args": args, "kwargs": kwargs, **embed}

    message = encoding.encode(body(embed(2, 0)), serializer, compression)
    assert encoding.decode(TO_RABBITMQ.convert(message, NINE), Limits()) == body(embed(7, 3))


@pytest.mark.parametrize(
    "message",
    [
        Message(b'[ [], {"priority": 1}, null ]', "application/json"),
        Message(b'{"priority', "application/json"),
        Message(b"priority", "application/json", headers={"compression": "zlib"}),
        Message(json.dumps(embed(2, 0)).encode(), "application/x-unknown"),
    ],
)
def test_any_other_body_is_left_as_it_is(message):
    assert TO_RABBITMQ.convert(message, NINE).body == message.body
