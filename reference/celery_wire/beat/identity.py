"""What makes two apps, or two entries, the same to beat."""

import hashlib
import re
from typing import Any

from celery_wire.client.app import App
from celery_wire.client.periodic import Entry
from celery_wire.errors import EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.safety.beat_state import EntryId
from celery_wire.protocol.workflows import steps


def beat_name(app: App) -> str:
    """The name under which the app's state is stored."""
    return app.main or "default"


def entry_id(app: App, entry: Entry) -> EntryId:
    """Options such as `expires` are left out, so that a deploy that changes one doubles no tick."""
    calls = []
    for call in steps.all_calls(steps.read_steps([entry.signature.__json__()])):
        options = app.message_builder.options_for(call.name, call.options)
        route = app.message_builder.router.route(options)
        headers = dict(options.get("headers") or {})
        calls.append(
            [call.name, call.args, call.kwargs, headers, route.exchange, route.routing_key]
        )
    return EntryId(entry.name, digest(calls), str(entry.schedule))


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()[:16]


def stable_repr(value: Any) -> str:
    """Without the addresses of objects, which differ between processes."""
    return re.sub(r" at 0x[0-9a-f]+", "", ascii(value))


def _canonical(value: Any) -> bytes:
    """The same bytes in every process: JSON with sorted keys, which need not be strings."""
    if isinstance(value, dict):
        pairs = sorted(_canonical(key) + b":" + _canonical(each) for key, each in value.items())
        return b"{" + b",".join(pairs) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join(map(_canonical, value)) + b"]"
    if isinstance(value, set | frozenset):
        return b"[" + b",".join(sorted(map(_canonical, value))) + b"]"
    try:
        return encoding.dumps(value)
    except EncodeError:  # Another serializer can write it.
        return stable_repr(value).encode()
