"""`queues`, `waiting`, `parked`, `purge` and `pause` tell the truth, with or without workers."""

import itertools
import json
import time
from itertools import islice

import pika
import pytest
import redis

from celery_wire import App, Queue
from celery_wire.admin import queued
from celery_wire.brokers.rabbitmq import queued as rabbitmq_queued
from tests.support.commands import cli, refused
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import ready_worker


def figures(url, *names, timeout=0.3):
    (row,) = json.loads(cli(url, "queues", "--json", "-Q", "celery", "-t", str(timeout)).stdout)
    return tuple(row[name] for name in names)


def is_redis(url):
    return url.startswith("redis")


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_held_counts_what_a_worker_has_claimed_alive_or_not(library, broker_url, project, journal):
    app = project.app(broker_url, None, "", library, task_acks_late=True)
    worker = project.worker(app, "--prefetch-multiplier", "4")
    app.send_task("hold", ["a"])
    journal.wait_for("a")
    app.send_task("echo", [1])
    app.send_task("echo", [2], countdown=600)
    # Celery's worker holds a task until its ETA, where ours parks it.
    held, parked = (2, 1) if library == OURS else (3, 0)
    names = "ready", "running", "held", "parked"
    # Each try gives the worker longer to answer.
    seconds, expected = itertools.count(0.3, 0.3), (0, 1, held, parked)
    wait_until(lambda: figures(broker_url, *names, timeout=next(seconds)) == expected)
    worker.kill()
    expected = (0, 0, held, parked) if is_redis(broker_url) else (held, 0, 0, parked)
    wait_until(lambda: figures(broker_url, *names) == expected)


def test_a_worker_that_does_not_answer_makes_its_figures_unknown(broker_url, project, journal):
    app = project.app(broker_url, library=CELERY, task_acks_late=True)
    project.worker(app, "-P", "solo")
    app.send_task("hold", ["a"])
    journal.wait_for("a")
    assert figures(broker_url, "running", "held") == (None, 1 if is_redis(broker_url) else None)
    assert "unknown" in cli(broker_url, "queues", "-t", "0").stdout


def test_the_oldest_wait_is_known_only_if_its_sender_stamped_it(broker_url, project):
    with App(broker=broker_url) as app:
        assert figures(broker_url, "oldest_seconds", timeout=0) == (0,)
        before = time.time()
        app.send_task("echo", [1])
        (oldest,) = figures(broker_url, "oldest_seconds")
        if is_redis(broker_url):
            assert 0 < oldest <= time.time() - before + 0.001
        else:
            assert oldest is None
        app.control.purge()
    project.app(broker_url, library=CELERY).send_task("echo", [1])
    wait_until(lambda: figures(broker_url, "ready", "oldest_seconds", timeout=0) == (1, None))


def test_waiting_and_parked_tasks_are_listed_with_no_worker(redis_url, project):
    app = project.app(redis_url)
    worker = project.worker(app)
    later = app.send_task("echo", ["later"], countdown=900)
    sooner = app.send_task("echo", ["made-up"], countdown=600, argsrepr="(...)", priority=5)
    wait_until(lambda: app.broker.admin.counts("celery").parked == 2)
    assert worker.stop() == 0
    sent = [app.send_task(name, [n]) for n, name in enumerate(["echo", "other"] * 30)]
    urgent_last = [app.send_task("echo", [60], priority=9), app.send_task("echo", [61])]

    def listed(*words):
        return json.loads(cli(redis_url, *words, "--json").stdout)

    assert [(r["task_id"], r["args"]) for r in listed("parked")] == [
        (sooner.id, "(...)"),
        (later.id, "('later',)"),
    ]
    expected = [*sent[::2], *urgent_last[::-1]]
    assert [r["task_id"] for r in listed("waiting", "--task", "echo")] == [r.id for r in expected]
    assert len(listed("waiting", "--limit", "7")) == 7
    assert "Did you mean other?" in cli(redis_url, "waiting", "--task", "ohter").output


def test_rabbitmq_says_why_it_lists_none(amqp_url):
    assert "only by delivering it" in refused(amqp_url, "waiting")


def test_purging_by_name_leaves_the_others_in_order(broker_url, project, journal):
    app = project.app(
        broker_url,
        source="""
        @app.task(name="note")
        def note(number):
            journal.record("note", number=number)
    """,
    )
    worker = project.worker(app)
    app.send_task("echo", [0], countdown=600)
    app.send_task("note", ["parked"], countdown=600)
    wait_until(lambda: app.broker.admin.counts("celery").parked == 2)
    assert worker.stop() == 0
    for first in range(0, 60, 20):
        app.send_many("echo", [((n,), {}) for n in range(400)])
        app.send_many("note", [((n,), {}) for n in range(first, first + 20)])
    assert "Did you mean echo?" in cli(broker_url, "purge", "--task", "eccho", "-f").stdout
    assert cli(broker_url, "purge", "--task", "echo", "-f").stdout.splitlines() == [
        "Deleted 1,201 tasks from celery.",
        "Left in celery: 60 ready, 1 parked.",
    ]
    project.worker(app)
    journal.wait_for("note", 60)
    assert queued.run_now(app, ["celery"], lambda task, _: task.name == "note") == 1
    journal.wait_for("note", 61)
    assert [run["number"] for run in journal.runs("note")] == [*range(60), "parked"]


def test_purging_by_name_waits_for_a_rabbitmq_that_is_slow(amqp_url, monkeypatch):
    monkeypatch.setattr(rabbitmq_queued, "_QUIET", 0)
    with App(broker=amqp_url, broker_timeout=TIMEOUT) as app:
        app.send_many("drop", [((), {})] * 1100)
        assert queued.delete(app, ["celery"], lambda *_: True) == 1100


@pytest.mark.parametrize(("kind", "is_redelivered"), [("quorum", False), ("classic", True)])
def test_purging_by_name_keeps_the_others_whatever_the_delivery_limit(
    vhost, amqp_url, kind, is_redelivered
):
    vhost.set_policy("^celery$", {"delivery-limit": 0})
    with App(broker=amqp_url, task_queues=[Queue("celery", type=kind)]) as app:
        app.send_task("drop")
        kept = [result.id for result in app.send_many("keep", [((), {})] * 600)]
        wait_until(lambda: app.broker.admin.counts("celery").ready == 601)
    with App(broker=amqp_url) as app:  # It does not know the queue's type, as with only -b.
        assert queued.delete(app, ["celery"], lambda task, _: task.name == "drop") == 1
        wait_until(lambda: app.broker.admin.counts("celery").ready == 600)
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        left = list(islice(connection.channel().consume("celery", auto_ack=True), 600))
    assert [properties.headers["id"] for _, properties, _ in left] == kept
    assert {method.redelivered for method, _, _ in left} == {is_redelivered}


@pytest.mark.parametrize("urgent", [0, 9])
def test_purging_a_quorum_queue_by_name_doubles_none_and_misses_none(amqp_url, urgent):
    with App(broker=amqp_url, task_queues=[Queue("celery", type="quorum")]) as app:
        kept = app.send_many("keep", [((), {})] * 400, priority=urgent)
        kept += app.send_many("keep", [((), {})] * 300, priority=0)
        app.send_many("drop", [((), {})] * 300, priority=0)
        wait_until(lambda: app.broker.admin.counts("celery").ready == 1000)
        assert queued.delete(app, ["celery"], lambda task, _: task.name == "drop") == 300
        last = app.send_task("last", priority=0)
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        left = islice(connection.channel().consume("celery", auto_ack=True), 701)
        ids = [properties.headers["id"] for _, properties, _ in left]
    assert sorted(ids) == sorted(result.id for result in (*kept, last))


def test_purging_by_name_misses_none_while_a_worker_takes_from_the_front(redis_url):
    client, taken = redis.Redis.from_url(redis_url), []

    def is_chosen(task, _):
        if task.name == "keep" and len(taken) < 150:
            taken.append(client.rpop("celery"))
        return task.name == "drop"

    with App(broker=redis_url) as app:
        kept = []
        for _ in range(100):
            kept += [result.id for result in app.send_many("keep", [((), {})] * 3)]
            app.send_many("drop", [((), {})] * 7)
        deleted = queued.delete(app, ["celery"], is_chosen)
        left = [
            json.loads(raw)["headers"] for raw in [*taken, *client.lrange("celery", 0, -1)[::-1]]
        ]
    assert [each["id"] for each in left if each["task"] == "keep"] == kept
    assert {each["task"] for each in left[len(taken) :]} == {"keep"}
    assert deleted + len(left) == 1000


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_pause_holds_for_workers_now_and_later(library, broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url, "", library)

    def other_queue_runs():
        assert app.send_task("echo", [1], queue="other").get(timeout=TIMEOUT) == 1

    worker = ready_worker(project, app, "-Q", "celery,other")
    app.send_task("hold", ["running"])
    journal.wait_for("running")
    app.send_task("hold", ["prefetched"])
    assert "Paused celery." in cli(broker_url, "pause", "celery", "-t", "0.05").stdout
    worker.wait_for_log("The queue celery is paused")
    app.send_task("hold", ["sent later"])
    for token in ("running", "prefetched", "sent later"):
        journal.release(token)
    other_queue_runs()
    assert worker.stop() == 0
    ready_worker(project, app, "-Q", "celery,other")
    other_queue_runs()
    assert figures(broker_url, "paused", "ready", timeout=0) == (True, 2)
    assert journal.runs("prefetched") == journal.runs("sent later") == []
    assert "Resumed celery." in cli(broker_url, "resume", "celery", "-t", "0").stdout
    assert journal.wait_for("prefetched")["time"] < journal.wait_for("sent later")["time"]


def test_a_pause_names_the_workers_of_celerys_that_ignore_it(redis_url, project):
    app = project.app(redis_url, library=CELERY)
    worker = project.worker(app, "-n", "theirs@test")
    wait_until(lambda: "theirs@test" in project.run(OURS, "-b", redis_url, "pause", "celery")[1])
    assert "ERROR" not in worker.log


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("quues", "Did you mean queues?"),
        ("failed rerty", "Did you mean retry?"),
        ("pause mial", "Did you mean mail?"),
        ("failed list --since yesterday", "such as 90s"),
        ("failed retry", "give ids, --task, --since or --all"),
        ("control revoke billing.charge", "purge --task billing.charge"),
        ("control rate_limt add 1/s", "Did you mean rate_limit?"),
        ("control pause mail", "celery-wire pause QUEUE"),
        ("-A shop/proj.py queues", "use -A shop.proj"),
    ],
)
def test_a_mistake_gets_an_answer(redis_url, words, answer):
    with App(broker=redis_url) as app:
        app.send_task("echo", queue="mail")
    assert answer in refused(redis_url, *words.split())


def test_a_revoke_of_the_name_of_a_celery_apps_task_gets_an_answer(redis_url, project):
    app = project.app(redis_url, library=CELERY)
    status, output = project.run(OURS, "-A", app.main, "control", "revoke", "echo")
    assert (status, "purge --task echo" in output) == (2, True)


@pytest.mark.parametrize("command", ["queues -t 0", "failed list", "unpark", "resume -t 0"])
def test_a_queue_that_does_not_exist_gets_a_warning(broker_url, command):
    with App(broker=broker_url) as app:
        app.send_task("echo")
    option = [] if "resume" in command else ["-Q"]
    assert "Did you mean celery?" in cli(broker_url, *command.split(), *option, "celry").stderr
