"""Failed tasks are kept within their limits, and can be listed, retried and dropped."""

import json
import signal

import pytest
import redis

from celery_conform import servers
from celery_wire import App, chain, chord
from celery_wire.admin import kept
from celery_wire.brokers.base import Decision
from tests.support.commands import cli, failed_tasks, refused
from tests.support.failures import keep, reasons
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import ready_worker

SOURCE = """
import time

def call_the_gateway():
    if not (journal.directory / "gateway.released").exists():
        raise ConnectionError("the gateway is down")

@app.task(name="charge", bind=True, max_retries=1)
def charge(self, card, retries=False):
    try:
        call_the_gateway()
    except ConnectionError as error:
        raise self.retry(exc=error, countdown=0) if retries else error
    journal.record("charged", card=card)
    return card

@app.task(name="private", keep_failed=False)
def private():
    raise ValueError("not for keeping")

@app.task(name="slow", time_limit=0.2)
def slow():
    time.sleep(600)
"""


def wait_for_failures(url, count):
    return wait_until(lambda: len(rows := failed_tasks(url)) == count and rows)


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_failed_task_is_kept_and_can_be_retried(library, broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url, SOURCE, library)
    worker = ready_worker(project, app)
    app.send_task("private")
    app.send_task("echo", [1])
    hidden = {"argsrepr": "(...)", "kwargsrepr": "{...}"}
    result = app.send_task("charge", ["4111-made-up"], {"retries": True}, **hidden)
    wait_for_failures(broker_url, 1)
    app.send_task("slow")
    charge, slow = wait_for_failures(broker_url, 2)
    assert (slow["task"], slow["exception"]) == ("slow", "TimeLimitExceeded(0.2)")
    assert charge | {"id": "", "time": "", "size": 0} == {
        **{"id": "", "time": "", "size": 0, "task": "charge", "task_id": result.id},
        **{"exception": "ConnectionError('the gateway is down')", "worker": "ours@test"},
        **{"queue": "celery", "args": "(...)", "kwargs": "{...}", "retries": 1},
    }
    shown = cli(broker_url, "failed", "show", result.id).output
    assert "in call_the_gateway" in shown
    assert "made-up" not in shown
    assert "4111-made-up" in cli(broker_url, "failed", "show", result.id, "--reveal").output

    journal.release("gateway")
    retried = project.run(OURS, "-A", app.main, "failed", "retry", "--task", "charge")
    assert retried == (0, "Retried 1 failed task.\n")
    assert app.AsyncResult(result.id).get(timeout=TIMEOUT) == "4111-made-up"
    assert worker.stop() == 0
    assert [row["task"] for row in failed_tasks(broker_url)] == ["slow"]
    assert len(journal.runs("charged")) == 1


def test_a_retry_says_what_becomes_of_a_workflow(redis_url, project, journal):
    app = project.app(redis_url, redis_url, SOURCE)
    ready_worker(project, app)
    charge, echo = app.tasks["charge"], app.tasks["echo"]
    chained = chain(charge.s("a"), echo.s()).delay()
    joined = chord([charge.s("b"), echo.s(1)], echo.s()).delay()
    for result in (chained, joined):
        result.get(timeout=TIMEOUT, propagate=False)
    wait_for_failures(redis_url, 2)
    journal.release("gateway")
    assert cli(redis_url, "failed", "retry", "--all").stdout.splitlines() == [
        "Retried 2 failed tasks.",
        f"For 1 of them: {kept.WORKFLOW_NOTES['chain']}",
        f"For 1 of them: {kept.WORKFLOW_NOTES['chord']}",
    ]
    wait_until(lambda: app.AsyncResult(chained.id).state == "SUCCESS")
    journal.wait_for("charged", 2)
    assert echo.delay(1).get(timeout=TIMEOUT) == 1
    assert app.AsyncResult(joined.id).state == "FAILURE"


def test_filters_choose_what_is_listed_and_dropped(broker_url):
    with App(broker=broker_url) as app:
        keep(app, ["old"], task="billing.charge", age=7200)
        keep(app, ["new"], task="billing.charge")
        keep(app, ["mail"], task="mail.send")
        keep(app, ["expired"], task="mail.send", expires="2020-01-01T00:00:00Z")

    def listed(*words):
        return [row["exception"] for row in failed_tasks(broker_url, *words)]

    assert listed("--task", "billing.*") == ["old", "new"]
    assert listed("--since", "1h", "--task", "billing.charge") == ["new"]
    assert listed("--limit", "1") == ["expired"]
    assert listed("id-mail", "id-old") == ["old", "mail"]
    assert "Did you mean mail.send?" in refused(broker_url, "failed", "retry", "--task", "send")
    assert "use --task" in refused(broker_url, "failed", "drop", "mail.send")
    assert "Delete 4 failed tasks" in refused(broker_url, "failed", "drop", "--all")
    assert "Left 1 whose `expires`" in cli(broker_url, "failed", "retry", "--task", "mail.*").stdout
    assert (
        cli(broker_url, "failed", "drop", "--since", "1h", "-f").stdout
        == "Dropped 2 failed tasks.\n"
    )
    assert listed() == ["old"]
    (row,) = json.loads(cli(broker_url, "queues", "--json", "-t", "0").stdout)
    assert (row["ready"], row["failed"]) == (1, 1)


@pytest.mark.parametrize(
    ("settings", "padding", "expected"),
    [
        ({"failed_max_count": 3}, 0, ["c", "d", "e"]),
        ({"failed_max_bytes": 300_000}, 100_000, ["d", "e"]),
        ({"failed_max_age": 900.0}, 0, ["b", "c", "d", "e"]),
    ],
    ids=["count", "bytes", "age"],
)
def test_the_oldest_go_first_and_do_not_come_back(broker_url, settings, padding, expected):
    with App(broker=broker_url, **settings) as app, App(broker=broker_url) as reader:
        keep(app, ["a"], padding=padding, age=1000)
        reasons(reader)
        keep(app, "bcde", padding=padding)
        assert reasons(reader) == expected
        assert reader.broker.admin.failed.count("celery") == len(expected)
        cli(broker_url, "failed", "drop", "id-e")
        assert reasons(reader) == [row["exception"] for row in failed_tasks(broker_url)]
        assert reasons(reader) == expected[:-1]


def test_a_task_over_the_limit_of_bytes_pushes_no_other_out(broker_url):
    with App(broker=broker_url, failed_max_bytes=50_000) as app:
        keep(app, ["small"])
        assert ["failed_max_bytes" in c for c in keep(app, ["large"], padding=50_000)] == [True]
        assert reasons(app) == ["small"]


def test_workers_with_different_limits_share_a_queue(broker_url):
    with App(broker=broker_url) as first, App(broker=broker_url, failed_max_age=9000.0) as second:
        assert keep(first, "a") + keep(second, "b") + keep(first, "c") == []
        assert reasons(first) == ["a", "b", "c"]


def test_failed_tasks_take_a_tenth_of_what_redis_has_free():
    with servers.start("redis", "local") as server, App(broker=server.url) as app:
        client = redis.Redis.from_url(server.url)
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 10 * 2**20)
        for number in range(30):
            keep(app, [str(number)], padding=100_000)
        assert reasons(app)[-1] == "29"
        assert 4 <= len(reasons(app)) <= 8


def test_a_review_that_is_broken_off_carries_out_what_it_has_decided(broker_url):
    def decide(entry):
        if entry.label.reason == "70":
            raise KeyboardInterrupt
        return Decision.REPLAY

    with App(broker=broker_url) as app:
        keep(app, map(str, range(80)))
        with pytest.raises(KeyboardInterrupt):
            app.broker.admin.failed.review("celery", decide)
        assert (app.broker.admin.counts("celery").ready, len(reasons(app))) == (70, 10)


def test_a_signal_stops_a_retry_with_no_task_sent_twice(broker_url, project):
    with App(broker=broker_url) as app:
        keep(app, map(str, range(1000)))
        command = project.start(OURS, "-b", broker_url, "failed", "retry", "--all")
        wait_until(lambda: app.broker.admin.counts("celery").ready)
        command.signal_group(signal.SIGINT)
        command.wait()
        cli(broker_url, "failed", "retry", "--all")
        assert (app.broker.admin.counts("celery").ready, reasons(app)) == (1000, [])


def test_a_broker_that_refuses_failed_tasks_holds_up_no_task(
    amqp_url, redis_url, rabbitmq_server, project
):
    app = project.app(amqp_url, redis_url, SOURCE)
    rabbitmq_server.permit_only(amqp_url, r"^(?!celery-wire\.failed).*")
    worker = ready_worker(project, app)
    app.send_task("charge", ["a"])
    worker.wait_for_log("Some failed tasks are not kept")
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
    assert worker.stop() == 0
