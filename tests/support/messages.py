"""Task messages for tests that need no broker."""

import json
from datetime import UTC, datetime

from hypothesis import strategies as st

from celery_wire import App
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.outcomes import Outcomes

NOW = 1_800_000_000.0

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


names = st.text(min_size=1, max_size=8)
times = st.none() | st.datetimes(timezones=st.just(UTC))
seconds = st.none() | st.integers(1, 10**6) | st.floats(0.001, 10**6)
tasks = st.builds(
    TaskMessage,
    id=names,
    name=names,
    args=st.lists(json_values, max_size=2),
    kwargs=st.dictionaries(names, json_values, max_size=2),
    retries=st.integers(0, 100),
    eta=times,
    expires=times,
    time_limit=seconds,
    soft_time_limit=seconds,
    group_id=st.none() | names,
    priority=st.integers(0, 9),
    protocol=st.sampled_from([1, 2]),
    compression=st.sampled_from([None, "application/x-gzip"]),
)


def at(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC).isoformat()


def message(body=([2, 3], {}, {}), content_type="application/json", **headers):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Message(raw, content_type, "utf-8", {"task": "add", "id": "one", **headers})


def delivery(*args, redelivered=False, **kwargs):
    return Delivery(message(*args, **kwargs), "celery", redelivered=redelivered)


def outcomes_of(policies, serializer):
    return Outcomes(policies, App().message_builder, serializer, has_chords=serializer is not None)
