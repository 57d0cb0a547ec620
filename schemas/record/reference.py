"""Records the safety profile's records from the reference worker, as Celery has none."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pika

from celery_conform.lab import Bench, Lab
from celery_conform.manifest import load_manifest
from celery_conform.messages import new_id, read_json
from celery_conform.remote import Node
from celery_conform.requirements import load_spec
from celery_conform.wire import RedisWire

from .examples import Example

REVOKED = "celery-wire.revoked"


def record_reference(broker: str) -> Iterator[Example]:
    manifest = load_manifest("reference", load_spec().features)
    with closing(Lab(manifest, "local", {broker: None}, timeout_scale=1)) as lab:
        bench = Bench(lab, broker)
        try:
            node = bench.node()
            label = node.send(name="proj.unknown").is_quarantined().label
            yield Example("quarantine-label", f"unknown-task.reference-{broker}", label)
            node.command("revoke", task_id=new_id())
            revocation = node.adapter.until(lambda: _first_revocation(node), "a revocation")
            yield Example("revocation", f"by-id.reference-{broker}", read_json(revocation))
        finally:
            bench.clear()


def _first_revocation(node: Node) -> Any:
    if isinstance(node.wire, RedisWire):
        return next(iter(node.wire.client.zrange(REVOKED, 0, 0)), None)
    if not node.wire.exists(REVOKED):
        return None
    with pika.BlockingConnection(pika.URLParameters(node.settings["broker_url"])) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=100)
        start = {"x-stream-offset": "first"}
        records = channel.consume(REVOKED, arguments=start, inactivity_timeout=1)
        # An empty body is a bookmark, and None is the timeout.
        return next(body for *_, body in records if body != b"")
