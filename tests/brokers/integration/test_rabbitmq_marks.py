"""A mark on RabbitMQ is an acknowledgement, yet a task that never starts must not be lost."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from celery_wire import App, SendRefused
from celery_wire.brokers import open_async_broker
from celery_wire.brokers.nonblocking import PrefetchLimit
from celery_wire.errors import BrokerBlocked
from celery_wire.protocol.routing import Exchange, Queue, cut_off_queue
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import TIMEOUT, wait_until

FULL_AT_ONE = {"max-length": 1, "overflow": "reject-publish"}


@pytest.fixture
def app(amqp_url):
    with App("marks", broker=amqp_url) as app:
        yield app


@asynccontextmanager
async def marked_task(app, **queue_options):
    """Gives a consumer that takes no more messages, and the one that it has marked."""
    app.send_task("add", task_id="marked")
    broker, arrived = open_async_broker(app.conf), asyncio.Queue()
    consumer = broker.consumer("w@test", arrived.put_nowait)
    queues = [Queue("celery", **queue_options)]
    try:
        async with asyncio.timeout(TIMEOUT):
            await consumer.connect()
            await consumer.declare([*queues, cut_off_queue("celery")])
            consumer.subscribe(queues, PrefetchLimit(1))
            delivery = await arrived.get()
            consumer.subscribe([], PrefetchLimit(1))
            consumer.mark(delivery, lambda _: None)
            consumer.flush()
            yield consumer, delivery
    finally:
        await consumer.close()
        await broker.close()


def test_it_is_restored_although_no_queue_can_be_added(app, vhost):
    async def restore():
        async with marked_task(app) as (consumer, delivery):
            assert consumer.can_mark_ahead
            vhost.limit_queues(len(vhost.names("queues")))
            await consumer.restore([delivery])

    asyncio.run(restore())
    wait_until(lambda: vhost.ready("celery") == 1)
    assert vhost.names("queues") == {"celery", "celery-wire.cut-off.celery"}


def test_it_is_parked_while_its_queue_is_full(app, vhost):
    async def restore():
        async with marked_task(app) as (consumer, delivery):
            await asyncio.to_thread(wait_until, lambda: is_refused(app))
            await consumer.restore([delivery])

    vhost.set_policy("^celery$", FULL_AT_ONE)
    asyncio.run(restore())
    assert vhost.ready("celery") == 1
    wait_until(lambda: vhost.total("celery-wire.parked.250.celery") == 1)


def test_a_shutdown_is_told_to_wait_while_an_alarm_holds_it_up(app, vhost, rabbitmq_server):
    async def restore():
        async with marked_task(app) as (consumer, delivery):
            assert not consumer.is_blocked_with_marks
            with memory_alarm(rabbitmq_server):
                wait_until(lambda: is_refused(app, BrokerBlocked, queue="other"))
                restoring = asyncio.create_task(consumer.restore([delivery]))
                await asyncio.to_thread(wait_until, lambda: consumer.is_blocked_with_marks)
            await restoring
            assert not consumer.is_blocked_with_marks

    asyncio.run(restore())
    wait_until(lambda: vhost.ready("celery") == 1)


def is_refused(app, error=SendRefused, **options):
    try:
        app.send_task("add", **options)
    except error:
        return True
    return False


@pytest.mark.parametrize("obstacle", ["permission", "max-queues", "cut-off", "policy"])
def test_no_task_is_marked_ahead_if_its_record_would_not_be_kept(obstacle, app, vhost):
    if obstacle == "permission":
        vhost.permit_only(r"^(?!celery-wire\.)")
    elif obstacle == "max-queues":
        vhost.limit_queues(2)
    elif obstacle == "cut-off":
        vhost.permit_only(r"^(?!celery-wire\.cut-off\.)")
    else:
        vhost.set_policy(r"^celery-wire\.running", FULL_AT_ONE | {"max-length": 0})

    async def mark():
        async with marked_task(app) as (consumer, delivery):
            await asyncio.to_thread(wait_until, lambda: not consumer.can_mark_ahead)
            consumer.ack(delivery)

    asyncio.run(mark())


@pytest.mark.parametrize("options", [{"no_declare": True}, {"exchange": Exchange("")}])
def test_no_task_is_marked_ahead_from_a_queue_that_may_be_read_only(options, app):
    async def can_mark_ahead():
        async with marked_task(app, **options) as (consumer, delivery):
            consumer.ack(delivery)
            return consumer.can_mark_ahead

    assert not asyncio.run(can_mark_ahead())
