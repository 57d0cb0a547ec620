"""Coroutines share their confirms when they send, and one subscription when they wait."""

import asyncio

import pytest
import redis

from celery_wire import (
    App,
    AsyncResult,
    DecodeError,
    EncodeError,
    GroupResult,
    Queue,
    SendRefused,
    group,
)
from tests.support.waiting import TIMEOUT, wait_until


def test_many_waiters_share_one_connection_that_may_be_cut(redis_url, project):
    app, client = project.app(redis_url, redis_url), redis.Redis.from_url(redis_url)
    results = app.send_many("echo", [([n], {}) for n in range(200)])

    def subscribers():
        mine = [each for each in client.client_list() if each["db"] == redis_url.rpartition("/")[2]]
        return [each for each in mine if each["sub"] == "200"]

    async def wait():
        waiters = asyncio.gather(*(result.aget(TIMEOUT) for result in results))
        (subscriber,) = await asyncio.to_thread(wait_until, subscribers)
        client.client_kill_filter(_id=subscriber["id"])
        await asyncio.to_thread(project.worker, app)
        return await waiters

    assert asyncio.run(wait()) == list(range(200))


def test_groups_failures_and_timeouts(backend_url, redis_url, project):
    app = project.app(redis_url, backend_url)
    echo = app.tasks["echo"]

    async def wait():
        members = await group(echo.s(1), echo.s(2)).adelay()
        with pytest.raises(TimeoutError):
            await members.aget(0)
        await asyncio.to_thread(project.worker, app)
        unknown = await app.asend_task("unknown")
        return await asyncio.gather(members.aget(TIMEOUT), unknown.aget(TIMEOUT, propagate=False))

    values, error = asyncio.run(wait())
    assert (values, type(error).__name__) == ([1, 2], "NotRegistered")


def test_a_result_that_cannot_be_read_ends_only_its_own_wait(redis_url):
    client = redis.Redis.from_url(redis_url)
    client.set("celery-task-meta-broken", "{")
    client.set("celery-task-meta-good", '{"status": "SUCCESS", "result": 1}')

    async def wait(app):
        waiters = (app.AsyncResult(each).aget(TIMEOUT) for each in ("broken", "good"))
        return await asyncio.gather(*waiters, return_exceptions=True)

    with App(backend=redis_url) as app:
        broken, good = asyncio.run(wait(app))
    assert (type(broken), good) == (DecodeError, 1)


def test_a_group_raises_for_a_failed_member_without_waiting_for_later_ones(redis_url):
    failure = '{"status": "FAILURE", "result": {"exc_type": "KeyError"}}'
    redis.Redis.from_url(redis_url).set("celery-task-meta-failed", failure)
    with App(backend=redis_url) as app:
        members = GroupResult(app, "id", [app.AsyncResult("failed"), app.AsyncResult("pending")])
        with pytest.raises(KeyError):
            asyncio.run(members.aget(TIMEOUT))
        with pytest.raises(TimeoutError, match="pending"):
            asyncio.run(members.aget(0, propagate=False))


def test_a_task_adds_members_to_its_chord(redis_url, project):
    source = """
        @app.task(name="count_down", bind=True)
        def count_down(self, number):
            if number:
                self.add_to_chord(count_down.s(number - 1))
            return number
    """
    app = project.app(redis_url, redis_url, source)
    project.worker(app, "-c", "2")
    members = group(app.tasks["count_down"].s(3), app.tasks["count_down"].s(1))
    values = (members | app.tasks["echo"].s()).delay().get(TIMEOUT)
    assert sorted(values) == [0, 0, 1, 1, 2, 3]


def send_together(app, values, **options):
    async def send():
        sends = (app.asend_task("echo", [value], **options) for value in values)
        return await asyncio.gather(*sends, return_exceptions=True)

    return asyncio.run(send())


def test_tasks_that_are_sent_together_each_arrive_once(broker_url, redis_url, project):
    app = project.app(broker_url, redis_url)
    results = send_together(app, range(250))
    assert len({result.id for result in results}) == app.broker.purge("celery") == 250


def test_each_sender_learns_whether_a_full_queue_took_its_task(amqp_url):
    arguments = {"x-max-length": 30, "x-overflow": "reject-publish"}
    queues = [Queue("celery", queue_arguments=arguments)]
    with App(broker=amqp_url, task_queues=queues) as app:
        results = send_together(app, ["same size"] * 100)
        taken = [result for result in results if not isinstance(result, SendRefused)]
        # RabbitMQ tells a channel that the queue is full a moment later, so it may take more.
        assert 30 <= len(taken) == app.broker.purge("celery")
        assert all(isinstance(result, AsyncResult) for result in taken)


def test_a_task_that_cannot_be_sent_fails_alone(broker_url, project):
    app = project.app(broker_url)

    async def send():
        headers = [{}, {}, {"bad": object()}, {}]
        sends = (app.asend_task("echo", [1], headers=each) for each in headers)
        return await asyncio.gather(*sends, return_exceptions=True)

    assert list(map(type, asyncio.run(send()))) == [
        AsyncResult,
        AsyncResult,
        EncodeError,
        AsyncResult,
    ]
    assert app.broker.purge("celery") == 3


def test_a_wait_that_is_given_up_at_any_step_leaves_nothing_running(redis_url):
    async def give_up_after(steps, app):
        waiter = asyncio.create_task(app.AsyncResult("never").aget())
        for _ in range(steps):
            await asyncio.sleep(0)
        waiter.cancel()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        return (await asyncio.wait(others, timeout=TIMEOUT))[1]

    with App(backend=redis_url) as app:
        assert not any(asyncio.run(give_up_after(steps, app)) for steps in range(40))


def test_a_task_that_closes_the_channel_doubles_no_other(amqp_url):
    async def send(app):
        headers = [{"CC": "not a list"} if n == 20 else {} for n in range(30)]
        sends = (app.asend_task("echo", [1], headers=each) for each in headers)
        return await asyncio.gather(*sends, return_exceptions=True)

    with App(broker=amqp_url) as app:
        results = asyncio.run(send(app))
        assert [n for n, each in enumerate(results) if isinstance(each, Exception)] == [20]
        assert app.broker.purge("celery") == 29
