"""Task messages for tests that need no broker."""

import json
from datetime import UTC, datetime

from hypothesis import strategies as st

from celery_wire import App
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.workflows.outcomes import Outcomes

NOW = 1_800_000_000.0

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


def at(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC).isoformat()


def message(body=([2, 3], {}, {}), content_type="application/json", **headers):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Message(raw, content_type, "utf-8", {"task": "add", "id": "one", **headers})


def delivery(*args, redelivered=False, **kwargs):
    return Delivery(message(*args, **kwargs), "celery", redelivered=redelivered)


def endings_of(policies, serializer):
    return Outcomes(policies, App().message_builder, serializer, has_chords=serializer is not None)
