import signal

import pytest
import redis
from msgspec import structs

from celery_wire import TaskRevokedError
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Route, Send
from tests.support.consumer import BlockingConsumer
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT, wait_until

# Holds the second batch between the two brokers.
STALL = """
import asyncio, sys
from celery_wire.brokers import migration
move, batches = migration.Migration._move, []

async def stall(self, batch, *rest):
    batches.append(batch)
    if len(batches) == 2:
        journal.record("stalled")
        await asyncio.Future()
    return await move(self, batch, *rest)

if "migrate" in sys.argv:
    migration.Migration._move = stall
"""


@pytest.fixture(params=["from-redis", "from-rabbitmq"])
def urls(request, redis_url, amqp_url):
    return (redis_url, amqp_url) if request.param == "from-redis" else (amqp_url, redis_url)


def take_all(app):
    count = app.broker.admin.counts("celery").ready
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([app.router.queue("celery")], count)
        return consumer.take(count)


def test_every_kind_of_task_arrives_as_it_was(urls, redis_url, project, journal):
    queues = [{"name": "celery", "max_priority": 9}]
    old, new = (project.app(url, redis_url, task_queues=queues) for url in urls)
    worker = project.worker(old)
    parked = old.send_task("record", ["parked"], countdown=3600)
    wait_until(lambda: old.broker.admin.counts("celery").parked == 1)
    old.control.revoke("revoked", reply=True, limit=1, timeout=TIMEOUT)
    assert worker.stop() == 0
    revoked = old.send_task("record", ["revoked"], task_id="revoked")
    revoked.forget()
    urgent = old.send_task("echo", [b"\xff"], priority=6, serializer="msgpack", headers={"a": 1})
    old.broker.publish([Send(Route.to(old.router.queue("celery")), Message(b"\xff{"))])
    if urls[0] == redis_url:
        with redis.Redis.from_url(redis_url) as client:
            client.lpush("celery", b"no envelope")

    status, output = project.run(OURS, "-A", old.main, "migrate", *urls)
    assert status == 0, output
    assert "Moved 4 tasks" in output
    stays = int(urls[0] == redis_url)
    assert structs.astuple(old.broker.admin.counts("celery")) == (0, 0, stays)
    assert ("1 quarantined messages stay" in output) == bool(stays)
    arrived = {each.message.headers.get("id"): each.message for each in take_all(new)}
    assert (arrived[urgent.id].priority, arrived[urgent.id].headers["a"]) == (3, 1)
    assert arrived[None].body == b"\xff{"

    project.worker(new)
    assert urgent.get(timeout=TIMEOUT) == b"\xff"
    with pytest.raises(TaskRevokedError):
        revoked.get(timeout=TIMEOUT)
    wait_until(lambda: structs.astuple(new.broker.admin.counts("celery")) == (0, 1, 1))
    assert (parked.state, journal.runs("parked"), journal.runs("revoked")) == ("PENDING", [], [])


def test_tasks_keep_their_order_of_urgency(urls, redis_url, project):
    queues = [{"name": "celery", "max_priority": 9}]
    old, new = (project.app(url, redis_url, task_queues=queues) for url in urls)
    # From the most urgent to the least, on the old broker and on the new.
    before, after = ([0, 3, 6, 9], [9, 6, 3, 0])[:: 1 if urls[0] == redis_url else -1]
    parked = old.send_task("echo", [1], countdown=3600, priority=before[1])
    worker = project.worker(old)
    wait_until(lambda: old.broker.admin.counts("celery").parked == 1)
    assert worker.stop() == 0
    echo = old.tasks["echo"]
    sent = {p: echo.delay_many([(n,) for n in range(120)], priority=p) for p in before[::-1]}
    flow = (echo.s(1).set(priority=before[3]) | echo.s().set(priority=before[0])).delay()

    status, output = project.run(OURS, "-A", old.main, "migrate", *urls)
    assert status == 0, output
    arrived = {task.id: task for task in map(new.read, take_all(new))}
    assert arrived.pop(parked.id).priority == after[1]
    assert [(task.id, task.priority) for task in arrived.values()] == [
        *((result.id, now) for was, now in zip(before, after, strict=True) for result in sent[was]),
        (flow.parent.id, after[3]),
    ]
    assert arrived[flow.parent.id].chain[0]["options"]["priority"] == after[0]


def test_interrupting_loses_nothing(urls, project, journal):
    old, new = project.app(urls[0], source=STALL), project.app(urls[1])
    sent = old.send_many("echo", [([n], {}) for n in range(700)])
    for attempt, number in enumerate((signal.SIGINT, signal.SIGKILL), 1):
        migration = project.start(OURS, "-A", old.main, "migrate", *urls)
        journal.wait_for("stalled", attempt)
        migration.signal_group(number)
        assert migration.wait() != 0
        assert "Traceback" not in migration.log
    wait_until(lambda: old.broker.admin.counts("celery").ready)
    status, output = project.run(OURS, "migrate", *urls)
    assert status == 0, output
    assert {new.read(each).id for each in take_all(new)} == {result.id for result in sent}
    assert old.broker.admin.counts("celery").ready == 0


def test_a_worker_left_on_redis_is_reported(redis_url, redis_server, project):
    source = "from celery_wire.brokers import migration\nmigration._HOLDER_TIMEOUT = 0"
    app = project.app(redis_url, source=source)
    project.worker(app)
    with redis_server.isolated() as target:
        status, output = project.run(OURS, "-A", app.main, "migrate", redis_url, target)
    assert status == 1
    assert "may still hold tasks" in output
