import asyncio

from benchmarks.speed.apps import BROKER, work

if BROKER.startswith("redis"):
    from taskiq_redis import RedisStreamBroker

    # Its consumer group would otherwise start at the end, and never see a backlog.
    broker = RedisStreamBroker(BROKER, consumer_id="0")
else:
    from taskiq_aio_pika import AioPikaBroker

    broker = AioPikaBroker(BROKER)


# An async task is taskiq's fastest kind.
@broker.task(task_name="work")
async def task(*args):
    work(*args)


WORKER = ["taskiq", "worker", f"{__name__}:broker", "--workers", "2", "--log-level", "WARNING"]


def send(count, *args):
    async def send_all():
        await broker.startup()
        for _ in range(count):
            await task.kiq(*args)
        await broker.shutdown()

    asyncio.run(send_all())
