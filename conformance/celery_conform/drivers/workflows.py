"""Builds signatures and chords for the workflow cases, and reads the messages that follow."""

import json
from dataclasses import dataclass, field
from typing import Any

from celery_conform.drivers.base import Driver
from celery_conform.drivers.probe import Answer
from celery_conform.drivers.producer import Producer
from celery_conform.drivers.worker import Task, Worker
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import EMPTY_EMBED, Fields, Message, new_id, read_json
from celery_conform.wire.redis_keys import holds

# No worker has this task, and none consumes the queue that it is sent to.
NEXT_TASK = "conform.next"


def group_key(id: str, suffix: str = "") -> str:
    return f"celery-taskset-meta-{id}{suffix}"


def entry(id: str, members: list[Any] | None = None, parent: Any = None) -> list[Any]:
    return [[id, parent], members]


def composite(kind: str, options: dict[str, Any] | None = None, **parts: Any) -> Fields:
    fields = Fields(task=f"celery.{kind}", args=[], kwargs=parts, options=options or {})
    return Fields(fields, subtask_type=kind, immutable=False)


def id_of(signature: Any) -> str:
    return str(signature["options"]["task_id"])


def embedded(message: Message, key: str) -> Any:
    """A key of the embed. What is absent or null is given as []."""
    assert_valid("task-body-v2", message.payload)
    return (message.payload[2] or {}).get(key) or []


def ids_in(message: Message, key: str) -> list[str]:
    return [id_of(signature) for signature in embedded(message, key)]


def place_of(message: Message) -> tuple[Any, Any]:
    return message.headers["group"], message.headers["group_index"]


def submit(producer: Producer, workflow: dict[str, Any], **fields: Any) -> Fields:
    reply = producer.adapter.ask("workflow", workflow=workflow, **fields)
    if "error" in reply:
        raise AssertionError(f"the workflow to be sent, but the library said: {reply['error']}")
    if not isinstance(reply["id"], str):
        raise AssertionError(f"the library to give the id of the workflow's result, not {reply}")
    return reply


def take_all(producer: Producer, count: int) -> list[Message]:
    """Exactly that many messages, in the order of their arguments."""
    messages = [producer.take() for _ in range(count)]
    if producer.send("end").arguments[0] != ["end"]:
        raise AssertionError(f"only {count} messages")
    return sorted(messages, key=lambda message: str(message.arguments))


def stored(driver: Driver, key: str) -> Any:
    client = driver.results.client
    value = client.get(key) if holds(client, key, "string") else None
    driver.results.traffic.append(f"GET {key} -> {value!r}")
    return value


@dataclass
class Flow:
    """A worker, and a queue from which the suite reads the messages that follow its tasks."""

    worker: Worker
    queue: str = field(default_factory=lambda: f"next-{new_id()}")

    def __post_init__(self) -> None:
        self.worker.wire.declare(self.queue)

    def signature(self, *args: Any, immutable: bool = False, **options: Any) -> Fields:
        options = {"task_id": new_id(), "queue": self.queue, **options}
        if self.worker.uses_rpc:
            options.setdefault("reply_to", self.worker.reply_queue.name)
        fields = Fields(task=NEXT_TASK, args=list(args), kwargs={}, options=options)
        return Fields(fields, subtask_type=None, immutable=immutable)

    def prepare(self, *answers: Answer, **fields: Any) -> Task:
        """`fields` are keys of the embed, and whatever `Worker.prepare` takes."""
        embed = {key: fields.pop(key, None) for key in EMPTY_EMBED}
        task = self.worker.prepare(*answers, **fields)
        task.message.encode([*task.message.arguments, embed])
        return task

    def send(self, *answers: Answer, **fields: Any) -> Task:
        return self.prepare(*answers, **fields).send()

    def sent(self, count: int) -> list[Message]:
        """Exactly that many messages, in the order of their arguments."""
        messages = [self.worker.take(self.queue) for _ in range(count)]
        self.worker.catch_up()
        self.worker.catch_up()  # What follows a task may be sent after the next has started.
        if extra := self.worker.wire.take(self.queue):
            raise AssertionError(f"only {count} messages to follow, but also {extra}")
        for message in messages:
            assert_valid("task-headers-v2", message.headers)
        return sorted(messages, key=lambda message: str(message.arguments))

    def next(self) -> Message:
        return self.sent(1)[0]

    def outcome(self, signature: Any) -> Fields:
        return self.worker.result(id_of(signature))

    def chord(self, size: int | None, **options: Any) -> "Chord":
        chord = Chord(self, self.signature("own", **options))
        if size is not None:
            chord.set(".s", size)
        return chord


@dataclass
class Chord:
    """A chord in the Redis backend. The suite writes the parts of the members that it simulates."""

    flow: Flow
    body: Fields
    id: str = field(default_factory=new_id)

    @property
    def client(self) -> Any:
        return self.flow.worker.results.client

    def set(self, suffix: str, value: Any) -> None:
        self.flow.worker.results.traffic.append(f"SET {group_key(self.id, suffix)} {value}")
        self.client.set(group_key(self.id, suffix), value, ex=3600)

    def member(self, index: int) -> dict[str, Any]:
        """The fields that make a task a member."""
        return {"group": self.id, "group_index": index, "chord": self.body}

    def join(self, index: int, value: Any, state: str = "SUCCESS") -> str:
        """Stores the part of a member, as if it had finished on another worker."""
        id = new_id()
        part = json.dumps([1, id, state, value])
        self.flow.worker.results.traffic.append(f"ZADD {group_key(self.id, '.j')} {index} {part}")
        self.client.zadd(group_key(self.id, ".j"), {part: index})
        self.client.sadd(group_key(self.id, ".d"), f"{id}:{index}")
        return id

    def parts(self, index: int) -> list[Any]:
        key = group_key(self.id, ".j")
        found = (
            self.client.zrangebyscore(key, index, index) if holds(self.client, key, "zset") else []
        )
        return [read_json(part) for part in found]

    def part(self, index: int) -> Any:
        what = f"a part with the score {index} in {group_key(self.id, '.j')}"
        part = self.flow.worker.adapter.until(lambda: self.parts(index), what)[0]
        assert_valid("chord-part", part)
        return part

    def fails(self) -> None:
        record = self.flow.outcome(self.body)
        if record["status"] != "FAILURE" or record["result"]["exc_type"] != "ChordError":
            raise AssertionError(f"FAILURE with a ChordError for the body, but it is {record}")
