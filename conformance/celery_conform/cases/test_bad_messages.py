"""Messages that a worker cannot run. A valid one follows each, to show that the worker survived."""

import json
import pickle
import zlib

import pytest

from celery_conform.cases import checks, variants
from celery_conform.wire.messages import ABSENT, ZLIB, present
from celery_conform.wire.redis_envelope import wrap


def headers(**changes):
    def corrupt(message):
        message.headers = present(message.headers | changes)

    return corrupt


def body(change):
    return lambda message: message.encode(change(*message.payload))


def attributes(**changes):
    return lambda message: vars(message).update(changes)


def half_compressed(label):
    """No worker can read this body, whether or not it knows the header."""

    def corrupt(message):
        compressed = zlib.compress(message.body)
        message.body = compressed[: len(compressed) // 2]
        headers(compression=label)(message)

    return corrupt


def break_utf_8(message):
    """Keeps the token, so that the suite sees a worker that replaces the byte and runs the task."""
    args, kwargs, embed = message.payload
    message.encode([[*args, "é"], kwargs, embed])
    message.body = message.body.replace("é".encode(), b"\xff")


def no_task(payload):
    return attributes(headers={}, body=json.dumps(payload).encode())


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


UNDECODABLE = {
    "broken-json": attributes(body=b'[["unfinished'),
    "broken-utf-8": break_utf_8,
    "broken-compression": half_compressed(ZLIB),
    "unknown-compression": half_compressed("application/x-unheard-of"),
    "unknown-content-type": attributes(content_type="application/x-unheard-of"),
}
NO_TASK = {"object": no_task({"hello": "world"}), "array": no_task([1, 2, 3])}
FAULTY = {
    "null-args": body(lambda args, kwargs, embed: [None, kwargs, embed]),
    "null-kwargs": body(lambda args, kwargs, embed: [args, None, embed]),
    "array-kwargs": body(lambda args, kwargs, embed: [args, [], embed]),
    "number-eta": headers(eta=1700000000),
    "text-eta": headers(eta="tomorrow"),
    "number-expires": headers(expires=1700000000),
    "text-expires": headers(expires="never"),
}
MALFORMED = {
    "no-content-type": attributes(content_type=None),
    "no-id": headers(id=ABSENT),
    "array-task": headers(task=["a", "b"]),
    "null-body": body(lambda *_: None),
    "two-element-body": body(lambda args, kwargs, embed: [args, kwargs]),
    "empty-eta": headers(eta=""),
    "scalar-timelimit": headers(timelimit=30),
    "text-timelimit": headers(timelimit=["soon", "sooner"]),
    "deep-nesting": body(lambda args, kwargs, embed: [[*args, nested(600)], kwargs, embed]),
}


@pytest.fixture
def worker(harness):
    """Kept apart from other files' workers, and replaced when a case fails."""
    worker = harness.worker(group="bad messages")
    worker.wait_past_startup()
    return worker


def send_corrupted(worker, corrupt):
    task = worker.prepare()
    corrupt(task.message)
    return task.send()


@checks("TASK-027")
def test_survives_an_unknown_task(worker):
    worker.send(name="conform.unknown").never_runs()


@checks("TASK-028")
@variants("corrupt", UNDECODABLE)
def test_survives_a_body_that_it_cannot_decode(worker, corrupt):
    send_corrupted(worker, corrupt).never_runs()


@checks("ENC-008")
def test_refuses_pickle(worker):
    task = worker.prepare()
    message = task.message
    message.body = pickle.dumps(json.loads(message.body), protocol=2)
    message.content_type, message.content_encoding = "application/x-python-serialize", "binary"
    task.send().never_runs()


@checks("TASK-029")
@variants("corrupt", NO_TASK)
def test_survives_a_message_that_is_no_task(worker, corrupt):
    send_corrupted(worker, corrupt)
    worker.catch_up()


@checks("TASK-030")
@variants("corrupt", FAULTY)
def test_survives_a_faulty_field(worker, corrupt):
    send_corrupted(worker, corrupt)
    worker.catch_up()


@checks("TASK-027", "TASK-028", "TASK-029", "TASK-030")
def test_settles_what_it_cannot_run(worker):
    corruptions = [headers(task="conform.unknown"), *(UNDECODABLE | NO_TASK | FAULTY).values()]
    worker.has_settled(*(send_corrupted(worker, corrupt) for corrupt in corruptions))


@checks("REDIS-012")
@variants("key", {key: key for key in ("properties", "delivery_tag", "delivery_info")})
def test_survives_an_envelope_that_lacks(worker, key):
    envelope = wrap(worker.prepare().message, worker.queue)
    del (envelope if key == "properties" else envelope["properties"])[key]
    worker.wire.push(worker.queue, json.dumps(envelope).encode())
    worker.catch_up()


@checks("REDIS-013")
@variants(
    "corrupt",
    {
        "not-json": lambda envelope: "not JSON",
        "not-an-object": lambda envelope: "[1, 2]",
        "not-base64": lambda envelope: json.dumps(envelope | {"body": "a"}),
        "text-headers": lambda envelope: json.dumps(envelope | {"headers": "text"}),
    },
)
def test_survives_a_broken_envelope(worker, corrupt):
    worker.wire.push(worker.queue, corrupt(wrap(worker.prepare().message, worker.queue)).encode())
    worker.catch_up()


@checks("TASK-031")
@variants("corrupt", MALFORMED)
def test_survives_a_malformed_message(worker, corrupt):
    send_corrupted(worker, corrupt)
    worker.catch_up()
    worker.catch_up()  # Some of these do their harm only once the task has started.


@checks("TASK-031")
def test_settles_malformed_messages(worker):
    worker.has_settled(*(send_corrupted(worker, corrupt) for corrupt in MALFORMED.values()))
