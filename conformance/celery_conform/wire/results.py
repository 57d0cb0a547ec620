"""Reads and writes result records in a Redis result backend."""

import json
from contextlib import closing
from typing import Any

import redis

from celery_conform.wire.messages import Fields, read_json
from celery_conform.wire.redis_keys import holds
from celery_conform.wire.redis_monitor import CommandLog


class ResultStore:
    """The suite's connection to a result backend. It logs to `traffic` what it reads and writes."""

    def __init__(self, url: str, traffic: list[str]) -> None:
        self.client: Any = redis.Redis.from_url(url, socket_timeout=None, protocol=2)
        self.traffic = traffic
        self.prefix = ""

    def close(self) -> None:
        self.client.close()

    def key(self, id: str) -> str:
        return f"{self.prefix}celery-task-meta-{id}"

    def watch(self, *, every_database: bool = False) -> "closing[CommandLog]":
        return closing(CommandLog(self.client, every_database=every_database))

    def read(self, id: str) -> Fields | None:
        key = self.key(id)
        value = self.client.get(key) if holds(self.client, key, "string") else None
        if value is None:
            return None
        if (line := f"GET {key} -> {value!r}") not in self.traffic:
            self.traffic.append(line)
        return read_record(value)

    def write(self, id: str, record: Fields) -> None:
        value = json.dumps(record).encode()
        self.traffic.append(f"SET and PUBLISH {self.key(id)} {value!r}")
        self.client.set(self.key(id), value, ex=3600)
        self.client.publish(self.key(id), value)


def read_record(value: bytes) -> Fields:
    record = read_json(value)
    if not isinstance(record, Fields):
        raise AssertionError(f"a result record, which is an object, but it is {record!r}")
    return record
