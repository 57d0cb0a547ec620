"""The form of an entry in `unacked`: an envelope, an exchange and a routing key (REDIS-014)."""

import json
import re
from contextlib import suppress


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


def read_route(end: bytes) -> tuple[str, str] | None:
    """The exchange and routing key, from the last bytes of an entry."""
    text = rb'(?:"(?:[^"\\]|\\.)*"|null)'
    with suppress(ValueError):
        if found := re.search(rb",\s*(%s\s*,\s*%s\s*\])\s*$" % (text, text), end):
            exchange, routing_key = json.loads(b"[" + found[1])
            return exchange or "", routing_key or ""
    return None
