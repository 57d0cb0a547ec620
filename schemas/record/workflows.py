"""Records composite signatures, and what chords and saved groups keep in Redis."""

import json
from collections.abc import Iterator
from typing import Any

from celery import chord, group

from .app import running_celery
from .examples import Example
from .taps import RedisTap, Tap, wait_for

GROUP_KEY = "celery-taskset-meta-"


def record(tap: Tap) -> Iterator[Example]:
    if not isinstance(tap, RedisTap):  # The rpc backend has neither chords nor saved groups.
        return
    with running_celery(tap, {}) as app:
        for recorder in (_composites, _parts, _saved_groups):
            for schema, name, value in recorder(tap, app.signature):
                yield Example(schema, f"{name}.{tap.broker}", value)


def _composites(tap: RedisTap, s: Any) -> Iterator[tuple[str, str, Any]]:
    one, two = s("proj.add", (1,)), s("proj.add", (2,))
    callbacks = {
        "chain": one | two,
        "group": group(one, two),
        "chord": chord([one, two], s("proj.echo")),
    }
    for name, callback in callbacks.items():
        s("proj.add", (2, 3), link=callback).delay()
        yield "composite-signature", name, tap.take().decoded()["body"][2]["callbacks"][0]


def _parts(tap: RedisTap, s: Any) -> Iterator[tuple[str, str, Any]]:
    chord([s("proj.add", (1, 2)), s("proj.fail"), s("proj.add", (3, 4))], s("proj.echo")).delay()
    # The last member is held back, so that the parts stay.
    *members, last = (tap.take() for _ in range(3))
    for member in members:
        tap.relay(member)
    key = f"{GROUP_KEY}{last.headers['group']}.j"
    wait_for("two parts", lambda: tap.client.zcard(key) == len(members) or None)
    for name, part in zip(("succeeded", "failed"), tap.client.zrange(key, 0, -1), strict=True):
        yield "chord-part", name, json.loads(part)


def _saved_groups(tap: RedisTap, s: Any) -> Iterator[tuple[str, str, Any]]:
    groups = {
        "flat": group(s("proj.add", (1, 2)), s("proj.add", (3, 4))),
        "with-chain": group(s("proj.add", (1, 2)) | s("proj.echo"), s("proj.add", (3, 4))),
    }
    for name, signature in groups.items():
        result = signature.delay()
        result.save()
        for _ in result.results:
            tap.take()
        yield "saved-group", name, json.loads(tap.client.get(GROUP_KEY + result.id))
