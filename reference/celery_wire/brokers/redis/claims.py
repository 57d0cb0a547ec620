"""A worker's connection to Redis for its scripts, and the form of an `unacked` entry."""

import hashlib
import json
import uuid
from functools import cache
from typing import Any

from redis.exceptions import NoScriptError

from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys


class Claims:
    """Runs the worker's scripts under one lease."""

    def __init__(self, server: Server, keys: Keys, worker: str) -> None:
        self.lease = f"{worker}.{uuid.uuid4().hex}"
        self.key = keys.claims(self.lease)
        self.connection = server.connection()
        self._keys = (keys.unacked, keys.unacked_index, self.key, keys.leases)

    def command(self, *words: Any) -> Any:
        # redis-py would reconnect unnoticed, and claims might have changed hands meanwhile.
        if not self.connection._sock:
            raise ConnectionResetError("the connection is closed")
        self.connection.send_command(*words, check_health=False)
        return self.connection.read_response()

    def run(self, script: str, *pages: bytes | str, **request: Any) -> Any:
        arguments = (len(self._keys), *self._keys, json.dumps(request), *pages)
        try:
            return self.command("EVALSHA", _digest(script), *arguments)
        except NoScriptError:
            return self.command("EVAL", script, *arguments)


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def entry_suffix(queue: str) -> str:
    """Our entries name the default exchange, so they are restored to this one queue."""
    return f',"",{json.dumps(queue)}]'


def write_entry(raw: bytes, queue: str) -> bytes:
    return b"[" + raw + entry_suffix(queue).encode()


def read_entry(entry: bytes) -> tuple[bytes, str, str] | None:
    """The envelope, exchange and routing key. Ours are cut apart, as the envelope may be broken."""
    raw, _, rest = entry.rpartition(b',"",')
    try:
        if raw and isinstance(queue := json.loads(b"[" + rest)[0], str):
            return raw[1:], "", queue
    except (ValueError, IndexError, RecursionError):
        pass
    try:
        fields, exchange, routing_key = json.loads(entry)
        return json.dumps(fields).encode(), str(exchange or ""), str(routing_key)
    except (ValueError, TypeError, RecursionError):
        return None
