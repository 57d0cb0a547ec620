"""Records a message that a worker claims on Redis, and then restores as it shuts down."""

import json
from collections.abc import Iterator

from .app import running_celery
from .examples import Example
from .taps import RedisTap, Tap, wait_for


def record(tap: Tap) -> Iterator[Example]:
    if not isinstance(tap, RedisTap):
        return
    client = tap.client
    with running_celery(tap, {}) as app:
        app.signature("proj.add", (2, 3), countdown=3600).apply_async()
        message = tap.take()
        tap.relay(message)
        tag = message.properties["delivery_tag"]
        entry = wait_for("an unacked entry", lambda: client.hget("unacked", tag))
    yield Example("redis-unacked-entry", "waiting-for-eta.redis", json.loads(entry))
    yield Example("redis-envelope", "restored.redis", tap.take().envelope)
