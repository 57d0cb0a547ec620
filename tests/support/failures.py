"""Putting failed tasks on a broker, as a worker does."""

import asyncio
import time

from celery_wire.admin import kept
from celery_wire.brokers import open_async_broker
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.safety.kept import Failure, Label
from tests.support.messages import delivery


def keep(app, causes, task="add", age=0, padding=0, traceback="", **headers):
    """One for each cause, whose task id is "id-" and the cause. Returns why any were left out."""
    failures = [
        Failure(
            delivery((["x" * padding], {}, {}), task=task, id=f"id-{cause}", **headers),
            Label.new(cause, time.time() - age, "w@test", f"id-{cause}", task),
            traceback,
        )
        for cause in causes
    ]

    async def write():
        broker = open_async_broker(app.conf)
        consumer = broker.consumer("w@test", print)
        try:
            await consumer.connect()
            await consumer.declare([Queue("celery")])
            return await broker.keep_failed(failures)
        finally:
            await consumer.close()
            await broker.close()

    return asyncio.run(write())


def reasons(app):
    found = []
    kept.visit(app.broker.admin.failed, ["celery"], lambda entry: found.append(entry.label.reason))
    return found
