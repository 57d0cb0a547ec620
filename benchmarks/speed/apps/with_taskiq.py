"""The taskiq app."""

import asyncio
from typing import Any

from taskiq import AsyncBroker

from benchmarks.speed.apps import BROKER, work
from benchmarks.speed.apps.coroutines import rate_of_coroutines

broker: AsyncBroker
if BROKER.startswith("redis"):
    from taskiq_redis import RedisStreamBroker

    # Its consumer group would otherwise start at the end, and never see a backlog.
    broker = RedisStreamBroker(BROKER, consumer_id="0")
else:
    from taskiq_aio_pika import AioPikaBroker

    broker = AioPikaBroker(BROKER)


# An async task is taskiq's fastest kind.
async def async_work(*args: Any) -> None:
    work(*args)


task = broker.task(task_name="work")(async_work)


def send(count: int, *args: Any) -> None:
    async def send_all() -> None:
        await broker.startup()
        for _ in range(count):
            await task.kiq(*args)
        await broker.shutdown()

    asyncio.run(send_all())


def send_from_coroutines(count: int) -> float:
    async def send_all() -> float:
        await broker.startup()
        rate = await rate_of_coroutines(task.kiq, count)
        await broker.shutdown()
        return rate

    return asyncio.run(send_all())
