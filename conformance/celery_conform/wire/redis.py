"""Queues, bindings, broadcasts and claims in one Redis database."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import redis

from celery_conform.wire.messages import Message, read_json
from celery_conform.wire.redis_envelope import unwrap, wrap
from celery_conform.wire.redis_keys import (
    PRIORITY_STEPS,
    SEPARATOR,
    holds,
    priority_list,
    topic_pattern,
)
from celery_conform.wire.redis_monitor import CommandLog


class RedisWire:
    """The suite's connection to a Redis broker. It logs to `traffic` what it reads and writes."""

    def __init__(self, url: str, traffic: list[str], prefix: str = "") -> None:
        self.client: Any = redis.Redis.from_url(url, socket_timeout=None, protocol=2)
        self.traffic = traffic
        self.prefix = prefix
        self._subscriptions: list[Any] = []

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
        self.client.close()

    def declare(
        self, queue: str, arguments: dict[str, Any] | None = None, *, auto_delete: bool = False
    ) -> None:
        """A list needs no declaring."""

    def bind(self, queue: str, exchange: str, key: str, type: str = "direct") -> None:
        member = SEPARATOR.join([key, topic_pattern(key) if type == "topic" else "", queue])
        self.client.sadd(f"{self.prefix}_kombu.binding.{exchange}", member)

    def bindings(self, exchange: str) -> list[list[str]]:
        """Each is [routing key, pattern, queue]."""
        key = f"{self.prefix}_kombu.binding.{exchange}"
        members = sorted(self.client.smembers(key)) if holds(self.client, key, "set") else []
        self._note(f"SMEMBERS {key} -> {members}")
        return [member.decode(errors="replace").split(SEPARATOR) for member in members]

    def channel(self, exchange: str, key: str = "", *, elsewhere: bool = False) -> str:
        """With `elsewhere`, the channel of another database, which no case uses."""
        database = self.client.get_connection_kwargs().get("db", 0) + 1000 * elsewhere
        return f"{self.prefix}/{database}.{exchange}" + (f"/{key}" if key else "")

    def broadcast(
        self, exchange: str, key: str, message: Message, *, elsewhere: bool = False
    ) -> None:
        channel = self.channel(exchange, key, elsewhere=elsewhere)
        entry = json.dumps(wrap(replace(message, exchange=exchange), key))
        self._note(f"PUBLISH {channel!r} {entry}")
        self._note(f"    with the body {message.body!r}")
        self.client.publish(channel, entry)

    def subscribe(self, exchange: str, key: str = "#") -> Callable[[], Message | None]:
        """Polls for what is published from now on. A message's routing key is its channel's."""
        subscription = self.client.pubsub()
        self._subscriptions.append(subscription)
        subscription.psubscribe(self.channel(exchange, key.replace("#", "*")))
        subscription.get_message(timeout=None)

        def poll() -> Message | None:
            if (received := subscription.get_message()) is None:
                return None
            channel = received["channel"].decode()
            message = self._open(f"on the channel {channel!r}:", received["data"])
            return replace(message, routing_key=channel[len(self.channel(exchange)) + 1 :])

        return poll

    def expect_replies(self, exchange: str, key: str) -> Callable[[], Message | None]:
        """Polls for what is sent to the direct exchange with this key."""
        queue = f"{key}.{exchange}"
        self.bind(queue, exchange, key)
        return lambda: self.take(queue)

    def send_reply(self, exchange: str, key: str, message: Message) -> None:
        for bound_key, *_, queue in self.bindings(exchange):
            if bound_key == key:
                self.publish(queue, replace(message, exchange=exchange, routing_key=key))

    def is_bound(self, exchange: str, key: str) -> bool:
        return any(bound_key == key for bound_key, *_ in self.bindings(exchange))

    def is_consumed(self, queue: str) -> bool:
        """Always true: Redis does not track consumers, and keeps a message until one pops it."""
        return True

    def publish(self, queue: str, message: Message) -> None:
        key = priority_list(queue, message.properties.get("priority") or 0)
        self.push(key, json.dumps(wrap(message, queue)).encode())
        self._note(f"    with the body {message.body!r}")

    def push(self, key: str, entry: bytes) -> None:
        self._note(f"LPUSH {self.prefix + key!r} {entry!r}")
        holds(self.client, self.prefix + key, "list")
        self.client.lpush(self.prefix + key, entry)

    def pop(self, key: str) -> Message | None:
        key = self.prefix + key
        entry = self.client.rpop(key) if holds(self.client, key, "list") else None
        if entry is None:
            return None
        return self._open(f"RPOP {key!r} ->", entry)

    def _open(self, source: str, entry: bytes) -> Message:
        self._note(f"{source} {entry!r}")
        message = unwrap(entry)
        self._note(f"    with the body {message.body!r}")
        return message

    def take(self, queue: str) -> Message | None:
        popped = (self.pop(priority_list(queue, step)) for step in PRIORITY_STEPS)
        return next(filter(None, popped), None)

    def waiting(self, queue: str) -> int:
        keys = [self.prefix + priority_list(queue, step) for step in PRIORITY_STEPS]
        return sum(self.client.llen(key) for key in keys if holds(self.client, key, "list"))

    @contextmanager
    def intercept(self, queue: str) -> Iterator[Callable[[], Message | None]]:
        """Polls for what is sent to the queue. The worker gets it too."""
        keys = [self.prefix + priority_list(queue, step) for step in PRIORITY_STEPS]
        caught: list[bytes] = []
        with closing(CommandLog(self.client)) as watch:

            def poll() -> Message | None:
                for name, key, *entries in watch.commands(*keys):
                    if name in (b"LPUSH", b"RPUSH") and entries[0] not in caught:
                        caught.append(entries[0])
                        return self._open(f"the worker's {name.decode()} {key!r}", entries[0])
                return None

            yield poll

    def has(self, queue: str, tag: str) -> bool:
        """Whether the message with this delivery tag is queued or claimed."""
        with self.client.pipeline() as at_once:
            at_once.hexists(f"{self.prefix}unacked", tag)
            for step in PRIORITY_STEPS:
                at_once.lrange(self.prefix + priority_list(queue, step), 0, -1)
            claimed, *lists = at_once.execute()
        queued = any(tag.encode() in entry for entries in lists for entry in entries)
        self._note(f"the delivery tag {tag}: {queued=}, {claimed=}")
        return bool(queued or claimed)

    def key_types(self) -> dict[str, str]:
        """The type of every key in the database."""
        found = {key.decode(): self.client.type(key).decode() for key in self.client.scan_iter()}
        self._note(f"keys and their types: {found}")
        return {key: type for key, type in found.items() if type != "none"}

    def unacked(self, tag: str) -> Any:
        """The claim [envelope, exchange, routing key] under a delivery tag, if there is one."""
        entry = self.client.hget(f"{self.prefix}unacked", tag)
        self._note(f"HGET {self.prefix}unacked {tag} -> {entry!r}")
        return entry and read_json(entry)

    def restore(self, tag: str) -> None:
        """Returns a claimed message to its queue, as Celery does after the visibility timeout.

        A claim that names an exchange is routed as by a direct one.
        """
        entry = self.unacked(tag)
        if not entry:
            raise AssertionError(f"a claim in unacked under the tag {tag}")
        envelope, exchange, key = entry
        envelope["headers"]["redelivered"] = True
        envelope["properties"]["delivery_info"]["redelivered"] = True
        self.client.hdel(f"{self.prefix}unacked", tag)
        self.client.zrem(f"{self.prefix}unacked_index", tag)
        bound = [queue for each, *_, queue in self.bindings(exchange) if each == key]
        for queue in bound if exchange else [key]:
            name = priority_list(queue, envelope["properties"].get("priority") or 0)
            self.client.rpush(self.prefix + name, json.dumps(envelope))

    def restore_all(self) -> None:
        """Restores every claim that Celery would find."""
        for tag in self.client.zrange(f"{self.prefix}unacked_index", 0, -1):
            if self.unacked(tag.decode()):
                self.restore(tag.decode())

    def claimed_at(self, tag: str) -> float | None:
        score: float | None = self.client.zscore(f"{self.prefix}unacked_index", tag)
        self._note(f"ZSCORE {self.prefix}unacked_index {tag} -> {score}")
        return score

    def _note(self, line: str) -> None:
        if line not in self.traffic[-8:]:  # Polling would repeat the same line.
            self.traffic.append(line)
