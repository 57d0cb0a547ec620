"""A Celery app's workflows go on after an outage of its broker or its result backend."""

import os
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import celery
import pytest
import redis
from celery import chord, exceptions, group

from celery_conform import servers
from tests.support.clusters import SECRET, RedisNode
from tests.support.project import CELERY, OURS
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import TIMEOUT, wait_until

TASKS = """
import os, time
task = lambda **options: app.task(shared=False, **options)

@task(name="gated", bind=True, track_started=True)
def gated(self, token, then="return"):
    journal.record(token)
    journal.hold("gate")
    if then == "retry" and not self.request.retries:
        raise self.retry(countdown=0)
    if then == "replace":
        raise self.replace(app.signature("note", [1, "replacement"]))
    if then == "fail":
        raise KeyError(token)
    return 1

@task(name="note")
def note(value, token):
    journal.record(token)
    return value

# Before 5.7, Celery calls an errback with more parameters than this, and sends no message.
@task(name="errback")
def errback(task_id):
    journal.record("errback")
"""


def celery_app(project, broker, backend, source="", **settings):
    return project.app(broker, backend, TASKS + source, CELERY, **settings)


def our_worker(project, app, *options):
    worker = project.start(OURS, "-A", app.main, "worker", "-c", "1", "-l", "info", *options)
    worker.wait_for_log(" ready.")
    return worker


def get(result):
    return result.get(timeout=TIMEOUT, interval=0.02)


def counts(journal, *tokens):
    return {token: len(journal.runs(token)) for token in tokens}


class Workflows:
    """One of each way in which a task leads to another. Five tasks wait for the gate."""

    GATED = ("step", "member", "retried", "replaced", "failed")

    def __init__(self, app, journal, **options):
        self._journal = journal
        gated, note = app.tasks["gated"], app.tasks["note"]
        step = gated.s("step").set(link=note.s("callback"), **options)
        self._results = [
            (step | note.s("next") | group(note.s("left"), note.s("right"))).delay(),
            chord([gated.s("member").set(**options)], note.s("body")).delay(),
            gated.apply_async(["retried", "retry"], **options),
            gated.apply_async(["replaced", "replace"], **options),
        ]
        self._failed = gated.apply_async(["failed", "fail"], link_error=app.tasks["errback"].s())
        for token in self.GATED:
            journal.wait_for(token)

    def check(self, worker, may_repeat=()):
        assert list(map(get, self._results)) == [[1, 1], [1], 1, 1]
        with pytest.raises(KeyError):
            get(self._failed)
        self._journal.wait_for("errback")
        self._journal.wait_for("callback")
        assert worker.stop() == 0
        once = *self.GATED, "callback", "next", "left", "right", "body", "replacement", "errback"
        expected = dict.fromkeys(once, 1) | {"retried": 2}
        expected = {token: count for token, count in expected.items() if token not in may_repeat}
        assert counts(self._journal, *expected) == expected


@pytest.fixture(scope="module")
def own_redis():
    """Its settings can be changed without disturbing the broker."""
    with servers.start("redis", "local") as server:
        yield server


@pytest.fixture
def store_url(own_redis):
    with own_redis.isolated() as url:
        yield url


@contextmanager
def refusing_writes(url, fault):
    """Yields a function that says whether a command has been refused."""
    begin, end = {
        "OOM": ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        "NOREPLICAS": ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        # Of itself, so it never has a primary to follow.
        "READONLY": (f"REPLICAOF 127.0.0.1 {urlsplit(url).port}", "REPLICAOF NO ONE"),
    }[fault]
    with redis.from_url(url) as client:
        client.config_resetstat()
        client.execute_command(*begin.split())
        try:
            yield lambda: f"errorstat_{fault}" in client.info("errorstats")
        finally:
            client.execute_command(*end.split())


def test_a_chord_ends_for_a_redis_user_who_may_not_load_scripts(stack, project):
    node = RedisNode(stack, SECRET, ['save ""', f"user app on >{SECRET} ~* &* +@all -script"])
    url = f"redis://app:{SECRET}@127.0.0.1:{node.port}/0"
    app = celery_app(project, url, url)
    our_worker(project, app)
    echo = app.tasks["echo"]
    assert get(chord([echo.s(1), echo.s(2)], echo.s()).delay()) == [1, 2]


def saved(url):
    with redis.from_url(url) as client:
        return client.keys("celery-task-meta-celery-wire.*")


@pytest.mark.parametrize(("acks_late", "pool"), [(False, "prefork"), (True, "threads")])
def test_successors_wait_for_the_broker(
    broker_url, redis_url, proxy_to, project, journal, acks_late, pool
):
    proxy = proxy_to(broker_url)
    settings = {"task_acks_late": acks_late, "task_send_sent_event": acks_late}
    app = celery_app(project, proxy.url, redis_url, **settings)
    worker = our_worker(project, app, "-c", "5", "-P", pool)
    workflows = Workflows(celery_app(project, broker_url, redis_url), journal)
    proxy.refuse()
    journal.release("gate")
    worker.wait_for_log("succeeded", 2)
    wait_until(lambda: len(saved(redis_url)) == 3)
    proxy.restore()
    # RabbitMQ redelivers these if they end before it is back, and no SUCCESS says that they ran.
    unrecorded = "retried", "replaced", "replacement", "failed", "errback"
    workflows.check(worker, unrecorded if acks_late and broker_url.startswith("amqp") else ())
    assert saved(redis_url) == []


def test_a_memory_alarm_holds_up_no_process(rabbitmq_server, amqp_url, project, journal):
    source = """
@task(name="spawn")
def spawn(_):
    note.delay(0, "spawned")
    journal.record("spawn")
"""
    app = celery_app(project, amqp_url, "rpc://", source)
    gated, note = app.tasks["gated"], app.tasks["note"]
    chains = [(gated.s("first") | note.s("second")).delay() for _ in range(5)]
    app.tasks["spawn"].delay(0)
    worker = our_worker(project, app)
    journal.wait_for("first")
    with memory_alarm(rabbitmq_server):
        journal.release("gate")
        journal.wait_for("spawn")
        assert counts(journal, "first", "second") == {"first": 5, "second": 0}
    assert list(map(get, chains)) == [1] * 5
    journal.wait_for("spawned")
    assert worker.stop() == 0
    assert counts(journal, "first", "second") == {"first": 5, "second": 5}


def test_successors_wait_for_room_in_a_full_queue(amqp_url, redis_url, project, journal):
    source = """
from celery import signals
from kombu import Queue
full = {"x-max-length": 1, "x-overflow": "reject-publish"}
app.conf.task_queues = [Queue("celery"), Queue("small", routing_key="small", queue_arguments=full)]

class Text(str):
    pass

@signals.before_task_publish.connect
def convert(headers, **_):
    if headers.get("convert"):
        headers["convert"] = Text("converted")
"""
    app = celery_app(project, amqp_url, redis_url, source)
    worker = our_worker(project, app, "-Q", "celery", "-c", "2")
    echo, small = app.tasks["echo"], app.tasks["note"].s("small").set(queue="small")
    # A header of this class leaves the message to kombu, in the task's process.
    options = [{}, {}, {"expires": 3600}, {"headers": {"convert": True}}]
    chains = [(echo.s(1) | small.clone().set(**each)).delay() for each in options]
    worker.wait_for_log("succeeded", 3)
    assert get(echo.delay(2)) == 2
    our_worker(project, app, "-Q", "small")
    assert list(map(get, chains)) == [1] * 4
    assert counts(journal, "small") == {"small": 4}


def test_the_next_worker_sends_only_what_was_unsent(
    amqp_url, redis_url, proxy_to, project, journal
):
    """The first task has sent its successor, and the others have not, when their worker dies."""
    source = """
from celery import signals

@signals.task_postrun.connect
def linger(args, **_):
    if args == ["x", "sent"]:
        journal.hold("never")
"""
    proxy = proxy_to(amqp_url)
    app = celery_app(project, proxy.url, redis_url, source, task_acks_late=True)
    worker = our_worker(project, app, "-c", "3")
    app = celery_app(project, amqp_url, redis_url, task_acks_late=True)
    gated, note = app.tasks["gated"], app.tasks["note"]
    # Its result is not stored, so a second message would run it again.
    note.apply_async(["x", "sent"], link=note.s("once").set(ignore_result=True))
    journal.wait_for("once")
    chained = (gated.s("step") | note.s("next")).delay()
    joined = chord([gated.s("member")], note.s("body")).delay()
    journal.wait_for("step")
    journal.wait_for("member")
    proxy.refuse()
    journal.release("gate")
    worker.wait_for_log("Task gated", 4)
    wait_until(lambda: len(saved(redis_url)) == 2)
    worker.kill()

    successor = our_worker(project, app)
    assert (get(chained), get(joined)) == (1, [1])
    assert get(note.delay(0, "last")) == 0
    assert successor.stop() == 0
    tokens = "sent", "once", "step", "next", "member", "body"
    assert counts(journal, *tokens) == dict.fromkeys(tokens, 1)
    assert saved(redis_url) == []


@pytest.mark.parametrize("acks_late", [False, True])
def test_a_body_is_sent_although_a_dead_process_has_claimed_it(
    redis_url, project, journal, acks_late
):
    source = """
from celery import signals

@signals.before_task_publish.connect
def die_once(sender, **_):
    if sender == "note" and not journal.runs("died"):
        journal.record("died")
        os._exit(1)
"""
    our_worker(project, celery_app(project, redis_url, redis_url, source, task_acks_late=acks_late))
    app = celery_app(project, redis_url, redis_url)
    result = chord([app.tasks["echo"].s(1)], app.tasks["note"].s("body")).delay()
    journal.wait_for("died")
    if celery.VERSION >= (5, 7):  # Before, nothing claims a body.
        with redis.from_url(redis_url) as client:
            (claim,) = client.keys("celery-taskset-meta-*.c")
            client.expire(claim, 1)
    assert get(result) == [1]


def test_a_workflow_ends_if_its_next_message_is_refused_for_good(redis_url, project):
    app = celery_app(project, redis_url, redis_url)
    worker = our_worker(project, app, "-c", "2")
    with redis.from_url(redis_url) as client:
        client.set("no-list", "text")
    first, refused = app.tasks["echo"].s(1), app.tasks["echo"].s().set(queue="no-list")
    chained, joined = (first.clone() | refused.clone()).delay(), chord([first], refused).delay()
    with pytest.raises(Exception, match="WRONGTYPE"):
        get(chained)
    with pytest.raises(exceptions.ChordError, match="WRONGTYPE"):
        get(joined)
    worker.wait_for_log("Quarantined", 2)


def test_a_chord_ends_if_the_task_that_polls_it_is_cut_off(redis_url, project):
    source = """
from celery import signals

@signals.task_prerun.connect
def die(task, **_):
    if task.name == "celery.chord_unlock":
        os._exit(1)
"""
    (results := project.directory / "results").mkdir()
    app = celery_app(project, redis_url, f"file://{results}", source)
    our_worker(project, app)
    with pytest.raises(exceptions.ChordError, match="WorkerLostError"):
        get(chord([app.tasks["echo"].s(1)], app.tasks["echo"].s()).delay())


def test_the_errback_of_a_lost_process_waits_for_the_broker(store_url, redis_url, project, journal):
    app = celery_app(project, store_url, redis_url)
    worker = our_worker(project, app)
    app.tasks["gated"].apply_async(["lost"], link_error=app.tasks["errback"].s())
    pid = journal.wait_for("lost")["pid"]
    with refusing_writes(store_url, "NOREPLICAS"):
        os.kill(pid, signal.SIGKILL)
        worker.wait_for_log("NOREPLICAS")
    journal.wait_for("errback")


@pytest.mark.parametrize(
    ("fault", "pool"), [("OOM", "prefork"), ("NOREPLICAS", "gevent"), ("READONLY", "prefork")]
)
def test_outcomes_wait_for_a_backend_that_refuses_writes(
    redis_url, store_url, project, journal, fault, pool
):
    app = celery_app(project, redis_url, store_url, task_acks_late=fault == "OOM")
    worker = our_worker(project, app, "-c", "7", "-P", pool)
    workflows = Workflows(app, journal)
    # This one stores nothing, so its first write is the join.
    quiet = app.tasks["gated"].s("quiet").set(ignore_result=True)
    joined = chord([quiet], app.tasks["echo"].s()).delay()
    journal.wait_for("quiet")
    sender = celery_app(project, redis_url, None)  # A full Redis would refuse its subscription.
    with refusing_writes(store_url, fault) as refused:
        journal.release("gate")
        # Its limits would pass while it waits to store STARTED.
        limits = {"soft_time_limit": 2, "time_limit": 2.5}
        timed = sender.tasks["gated"].apply_async(["timed"], **limits)
        wait_until(refused)
        outlasted = time.monotonic() + 3
        wait_until(lambda: time.monotonic() > outlasted)
    assert (get(joined), get(app.AsyncResult(timed.id))) == ([1], 1)
    workflows.check(worker)
    assert counts(journal, "quiet", "timed") == {"quiet": 1, "timed": 1}


def test_a_full_redis_that_is_broker_and_backend_is_drained(store_url, project, journal):
    app = celery_app(project, store_url, store_url)
    worker = our_worker(project, app, "-c", "5")
    workflows = Workflows(app, journal)
    note = app.tasks["note"]
    inner = note.s(1, "inner") | group(note.s("inner"), note.s("inner"))
    nested = chord([inner, note.s(2, "inner")], note.s("outer")).delay()
    with refusing_writes(store_url, "OOM"):
        journal.release("gate")
        journal.wait_for("outer")
        for token in ("left", "right", "body", "replacement", "errback"):
            journal.wait_for(token)
    assert get(nested) == [[1, 1], 2]
    workflows.check(worker)


def test_what_can_never_be_stored_ends_as_under_celery(redis_url, project, journal):
    source = """
from celery import Task

@task(name="unwritable")
def unwritable():
    journal.record("unwritable")
    return object()

class Faulty(Task):
    def on_failure(self, *_):
        raise RuntimeError("a fault in on_failure")

@task(name="faulty", base=Faulty)
def faulty():
    journal.record("faulty")
    raise KeyError
"""
    app = celery_app(project, redis_url, redis_url, source, task_acks_late=True)
    worker = our_worker(project, app)
    note = app.tasks["note"]
    with redis.from_url(redis_url) as client:
        client.lpush("celery-task-meta-wrong-type", "a list")
    app.send_task("note", [1, "wrong-type"], task_id="wrong-type")
    faulty, unwritable = app.tasks["faulty"].delay(), app.tasks["unwritable"].delay()
    expired = (note.s(1, "never").set(expires=0) | note.s("never")).delay()
    wait_until(faulty.failed)
    with pytest.raises(Exception, match="not JSON serializable"):
        get(unwritable)
    wait_until(lambda: expired.state == "REVOKED")
    assert worker.stop() == 0
    tokens = "wrong-type", "faulty", "unwritable"
    assert counts(journal, *tokens) == dict.fromkeys(tokens, 1)


DJANGO_BACKEND = """
import django
from celery.backends.base import KeyValueStoreBackend
from django.conf import settings
from django.db import connection

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "results.db", "OPTIONS": {"timeout": 0}}
settings.configure(DATABASES={"default": database})
django.setup()

class Backend(KeyValueStoreBackend):
    implements_incr = True

    def get(self, key):
        rows = connection.cursor().execute("SELECT v FROM kv WHERE k = %s", [key]).fetchall()
        return rows[0][0] if rows else None

    def set(self, key, value):
        connection.cursor().execute("REPLACE INTO kv VALUES (%s, %s)", [key, value])

    def delete(self, key):
        connection.cursor().execute("DELETE FROM kv WHERE k = %s", [key])

    def incr(self, key):
        self.set(key, count := (self.get(key) or 0) + 1)
        return count
"""


def test_a_locked_database_and_a_chord_that_it_counts(redis_url, project, journal):
    source = """
from celery import signals

@task(name="begin")
def begin():
    from celery import chord
    chord([note.s(1, "dies"), gated.s("member")], note.s("body")).delay()

@signals.task_postrun.connect
def die_after_joining(args, **_):
    if args == [1, "dies"]:
        os._exit(1)
"""
    project.write("kv", DJANGO_BACKEND)
    with closing(sqlite3.connect(project.directory / "results.db", TIMEOUT, 0, None)) as database:
        database.execute("CREATE TABLE kv (k PRIMARY KEY, v)")
        app = celery_app(project, redis_url, None, source)
        backend = "--result-backend", "kv:Backend"
        worker = project.start(OURS, "-A", app.main, *backend, "worker", "-c", "1", "-l", "info")
        app.tasks["begin"].delay()
        journal.wait_for("member")
        wait_until(lambda: "Quarantined" in worker.log)
        database.execute("BEGIN IMMEDIATE")
        journal.release("gate")
        worker.wait_for_log("database is locked")
        database.execute("ROLLBACK")
    journal.wait_for("body")
    assert worker.stop() == 0
    assert counts(journal, "dies", "member", "body") == {"dies": 1, "member": 1, "body": 1}
