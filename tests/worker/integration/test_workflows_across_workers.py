"""Workflows that pass from one worker to another: after a crash, or between ours and Celery's."""

import signal

import celery
import pytest
import redis

import celery_wire
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT

CRASHING = """
    import os, signal
    from celery_wire.backends.redis.async_backend import AsyncRedisBackend
    from celery_wire.brokers.rabbitmq.async_broker import AsyncRabbitBroker
    from {module} import app

    {step} = lambda *_: os.killpg(0, signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("is_chord", "step"),
    [
        (False, "AsyncRabbitBroker.publish"),
        (True, "AsyncRedisBackend.join_chord"),
        (True, "AsyncRabbitBroker.publish"),
        (True, "AsyncRedisBackend.close_chord"),
    ],
    ids=["between-steps", "before-joining", "after-the-claim", "after-the-body"],
)
def test_a_crash_drops_no_step(amqp_url, redis_url, project, journal, is_chord, step):
    app = project.app(amqp_url, redis_url)
    first, second = app.tasks["record"].si("first"), app.tasks["record"].si("second")
    result = ((celery_wire.group(first) if is_chord else first) | second).delay()
    project.write("crashing", CRASHING.format(module=app.main, step=step))
    # With room for another message, it could start the second step before it dies.
    options = "-c", "1", "--prefetch-multiplier", "1"
    assert project.run(OURS, "-A", "crashing", "worker", *options)[0] == -signal.SIGKILL
    with redis.from_url(redis_url) as client:
        # The dead worker's claim would lapse by itself, only later.
        for claim in client.keys("celery-taskset-meta-*.c"):
            assert client.ttl(claim) != -1
            client.expire(claim, 1)
    worker = project.worker(app)
    assert result.get(TIMEOUT) == "second"
    assert worker.stop() == 0
    assert (len(journal.runs("first")), len(journal.runs("second"))) == (1, 1)


def test_a_split_chord_fires_its_body_once(broker_url, redis_url, project, journal):
    apps = {name: project.app(broker_url, redis_url, library=name) for name in (OURS, CELERY)}
    workers = [project.worker(app, "-Q", name) for name, app in apps.items()]

    def fire(library, app, last):
        """The worker named `last` completes the chord. With None, they race."""
        token = f"{library.__name__}-{last}"
        header = [app.tasks["echo"].s(n).set(queue=(OURS, CELERY)[n % 2]) for n in range(10)]
        if last:
            header.append(app.tasks["hold"].s(token).set(queue=last))
        body = app.tasks["echo"].s().set(queue=OURS)
        body.link(app.tasks["record"].si(f"body-{token}").set(queue=OURS))
        result = library.chord(header, body, app=app).delay()
        for member in result.parent.results[:10]:
            apps[OURS].AsyncResult(member.id).get(TIMEOUT)
        journal.release(token)
        values = apps[OURS].AsyncResult(result.id).get(TIMEOUT)
        assert values == [*range(10), *([token] if last else [])]
        return f"body-{token}"

    builders = [(celery_wire, apps[OURS]), (celery, apps[CELERY])]
    bodies = [fire(*builder, last) for builder in builders for last in (OURS, CELERY, None)]
    assert workers[1].stop() == 0
    # A second body, and then its callback, would be in the queue ahead of these.
    for _ in range(2):
        apps[OURS].send_task("echo", [0], queue=OURS).get(TIMEOUT)
    assert [len(journal.runs(body)) for body in bodies] == [1] * 6
