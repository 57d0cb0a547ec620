"""Records the safety profile's records from the reference worker, as Celery has none."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pika

from celery_conform.adapters.manifest import load_manifest
from celery_conform.drivers.node import Node
from celery_conform.harness.case import CaseHarness
from celery_conform.harness.run import RunHarness
from celery_conform.spec.requirements import load_spec
from celery_conform.wire import RedisWire
from celery_conform.wire.messages import new_id, read_json

from .examples import Example
from .taps import wait_for

REVOKED = "celery-wire.revoked"
ATTEMPTS = "celery-wire.attempts"
PARKING = "celery-wire.parking"
BEAT_STATE = "celery-wire.beat.entries.proj"


def record_reference(broker: str) -> Iterator[Example]:
    manifest = load_manifest("reference", load_spec())
    with closing(RunHarness(manifest, "local", {broker: None}, timeout_scale=1)) as run:
        harness = CaseHarness(run, broker)
        try:
            node = harness.node()
            label = node.send(name="proj.unknown").is_quarantined().label
            yield Example("quarantine-label", f"unknown-task.reference-{broker}", label)
            node.command("revoke", task_id=new_id())
            revocation = node.adapter.until(lambda: _first_revocation(node), "a revocation")
            yield Example("revocation", f"by-id.reference-{broker}", read_json(revocation))
            if isinstance(node.wire, RedisWire):
                state = _beat_state(node.settings["broker_url"], node.wire)
                yield Example("beat-state", f"two-entries.reference-{broker}", state)
            else:
                node.send(redelivered=True).runs()
                attempts = node.adapter.until(lambda: _first_in(node, ATTEMPTS), "a count")
                yield Example("attempts-record", f"started.reference-{broker}", read_json(attempts))
                node.send(eta=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
                parking = node.adapter.until(lambda: _first_in(node, PARKING), "a parking record")
                yield Example("parking-record", f"an-hour.reference-{broker}", read_json(parking))
        finally:
            harness.clear()


def _beat_state(url: str, wire: RedisWire) -> Any:
    command = [sys.executable, "-m", f"{__package__}.beat", url]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as beat:
        try:
            return read_json(wait_for("beat's state", lambda: wire.client.get(BEAT_STATE)))
        finally:
            beat.kill()


def _first_revocation(node: Node) -> Any:
    if isinstance(node.wire, RedisWire):
        return next(iter(node.wire.client.zrange(REVOKED, 0, 0)), None)
    return _first_in(node, REVOKED)


def _first_in(node: Node, stream: str) -> Any:
    if isinstance(node.wire, RedisWire) or not node.wire.exists(stream):
        return None
    with pika.BlockingConnection(pika.URLParameters(node.settings["broker_url"])) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=100)
        start = {"x-stream-offset": "first"}
        records = channel.consume(stream, arguments=start, inactivity_timeout=1)
        # An empty body is a bookmark, and None is the timeout.
        return next(body for *_, body in records if body != b"")
