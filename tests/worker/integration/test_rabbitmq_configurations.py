"""RabbitMQ as somebody else has set it up: alarms, permissions, policies, limits and arguments."""

import time

import pytest

from celery_wire import Queue, chain
from celery_wire.brokers.nonblocking import PrefetchLimit
from celery_wire.brokers.rabbitmq import subscription
from tests.support.consumer import BlockingConsumer
from tests.support.project import OURS
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import TIMEOUT, wait_until

IN_MEMORY = "wait in this worker's memory"


def parked(app):
    return app.broker.admin.counts("celery").parked


def test_in_an_alarm_tasks_run_on_and_what_waits_is_sent_afterwards(
    rabbitmq_server, vhost, amqp_url, redis_url, project, journal
):
    """More tasks wait for an ETA, and more have a next step, than the prefetch has room for."""
    app = project.app(amqp_url, redis_url, worker_prefetch_multiplier=2)
    for _ in range(10):
        app.send_task("echo", [0], countdown=3600)
    step = app.tasks["echo"]
    chains = [chain(step.s(number), step.s()).delay() for number in range(10)]
    due = time.time() + 15
    soon = app.send_task("record", ["soon"], countdown=15)
    last = app.send_task("echo", ["last"])
    with memory_alarm(rabbitmq_server):
        worker = project.worker(app)
        assert last.get(TIMEOUT) == "last"
        soon.get(TIMEOUT)
        assert not any(each.ready() for each in chains)
    assert [each.get(TIMEOUT) for each in chains] == list(range(10))
    wait_until(lambda: parked(app) == 10)
    assert worker.stop() == 0
    assert [run["time"] >= due for run in journal.runs("soon")] == [True]
    assert (parked(app), vhost.ready("celery")) == (10, 0)


@pytest.mark.parametrize("obstacle", ["permission", "max-queues", "max-length"])
def test_a_task_that_cannot_be_parked_waits_in_the_worker(
    obstacle, vhost, amqp_url, redis_url, project, journal
):
    app = project.app(amqp_url, redis_url, worker_prefetch_multiplier=1)
    for _ in range(20):
        app.send_task("echo", [0], countdown=3600)
    results = [app.send_task("record", [f"due-{n}"], countdown=4) for n in range(5)]
    if obstacle == "permission":
        vhost.permit_only(r"^(celery|celeryev.*|.*\.pidbox)$|^celery-wire\.")
    elif obstacle == "max-queues":
        vhost.limit_queues(2)
    else:
        vhost.set_policy(r"^celery-wire\.parked", {"max-length": 1})
    worker = project.worker(app)
    for result in results:
        result.get(TIMEOUT)
    assert (worker.stop(), worker.log.count(IN_MEMORY)) == (0, 1)
    assert [len(journal.runs(f"due-{n}")) for n in range(5)] == [1] * 5
    vhost.permit_only(".*")
    wait_until(lambda: vhost.ready("celery") + parked(app) == 20)


def test_what_cannot_be_quarantined_or_read_holds_up_no_task(vhost, amqp_url, project, journal):
    app = project.app(amqp_url, worker_prefetch_multiplier=1, task_acks_late=False)
    for _ in range(5):
        app.send_task("unknown")
    app.send_task("record", ["after"])
    vhost.permit_only(r"^(?!celery-wire\.(?!cut-off))", read=r"^(?!celery-wire\.)")
    worker = project.worker(app)
    journal.wait_for("after")
    worker.kill()
    assert worker.log.count("cannot be quarantined") == 5
    wait_until(lambda: vhost.ready("celery") == 5)


def test_long_tasks_use_a_limited_number_of_channels(amqp_url, project, monkeypatch):
    monkeypatch.setattr(subscription, "_MOST_RETIRED", 1)
    queue = Queue("celery", type="quorum")
    app = project.app(amqp_url, task_queues=[queue])
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([queue], 4)
        held, channels = [], consumer.consumer._connection.channels
        for number in range(3):
            app.send_task("echo", [number])
            held += consumer.take(1)
            channel = consumer.consumer._held[held[-1]].channel
            wait_until(lambda c=channel: c._is_in_transaction)
        assert len(channels) == 2
        consumer.ack(held[2], held[0])
        app.send_task("echo", [3])
        consumer.ack(*consumer.take(1))
        assert consumer.is_connected
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([queue], 4)
        assert [each.message.body for each in consumer.take(1)] == [held[1].message.body]


def test_consumers_of_a_quorum_queue_can_change_faster_than_rabbitmq_answers(amqp_url, project):
    """Each acknowledgement on a retired channel cancels a placeholder, and starts another."""
    queue = Queue("celery", type="quorum")
    app = project.app(amqp_url, task_queues=[queue])
    app.tasks["echo"].delay_many([(number,) for number in range(50)])

    def retire_and_ack(consumer, deliveries):
        consumer.subscribe([], PrefetchLimit(0))
        for delivery in deliveries:
            consumer.ack(delivery)
            consumer.flush()

    with BlockingConsumer(app) as consumer:
        consumer.subscribe([queue], 25)
        first = consumer.take(25)
        consumer.subscribe([queue], 50)
        *done, last = first + consumer.take(25)
        consumer.call(retire_and_ack, consumer.consumer, done)
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([queue], 50)
        assert [each.message.body for each in consumer.take(1)] == [last.message.body]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_rejected_task_reaches_its_dead_letter_exchange(kind, vhost, amqp_url, project):
    source = """
        from celery_wire import Reject

        @app.task(name="reject")
        def reject():
            raise Reject("no")
    """
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    queues = [Queue("celery", type=kind, queue_arguments=arguments)]
    app = project.app(amqp_url, None, source, task_queues=queues)
    app.send_task("echo", [0], queue="dead")
    worker = project.worker(app, "-Q", "celery")
    app.send_task("unknown")
    app.send_task("reject")
    wait_until(lambda: app.broker.admin.counts("celery").quarantined == 2)
    assert worker.stop() == 0
    wait_until(lambda: (vhost.ready("dead"), vhost.ready("celery")) == (2, 0))


def test_a_next_step_waits_for_room_in_its_queue(vhost, amqp_url, redis_url, project, journal):
    full = Queue("full", queue_arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    app = project.app(amqp_url, redis_url, task_queues=[Queue("celery"), full])
    echo, record = app.tasks["echo"], app.tasks["record"]
    sent = [chain(echo.s(0), record.si(f"n{n}").set(queue="full")).delay() for n in range(3)]
    project.worker(app, "-Q", "celery").wait_for_log("its queue is full")
    # Longer than a refusal is borne before it fails a task.
    app.send_task("echo", [0], countdown=6).get(TIMEOUT)
    project.worker(app, "-Q", "full")
    for result in sent:
        result.get(TIMEOUT)
    assert [len(journal.runs(f"n{n}")) for n in range(3)] == [1] * 3


def test_a_policy_that_expires_queues_deletes_no_parked_task(vhost, amqp_url, redis_url, project):
    """The task's only step, of 16 s, outlasts the policy's time and the worker that parked it."""
    vhost.set_policy(".*", {"expires": 11_000, "delivery-limit": 100})
    app = project.app(amqp_url, redis_url)
    first = project.worker(app)
    result = app.send_task("echo", [1], countdown=3600, priority=7)
    app.send_task("echo", [1], countdown=17).get(TIMEOUT)
    second = project.worker(app)
    first.kill()
    app.send_task("echo", [1], countdown=17).get(TIMEOUT)
    assert (parked(app), result.state) == (1, "PENDING")

    vhost.delete_queue("celery-wire.parked.1024000-7.celery")
    second.wait_for_log("A policy with `expires` deletes it")


def test_parked_tasks_of_every_priority_are_on_time_and_are_found(amqp_url, project, journal):
    app = project.app(amqp_url)
    project.worker(app)
    app.send_task("record", ["plain"], countdown=4.2)
    sent = 0
    while not journal.runs("plain"):
        # Each of these would keep the plain one from expiring for 4 s more.
        sent += 1
        assert sent < 20
        app.send_task("record", ["urgent"], countdown=4.2, priority=9)
        time.sleep(1)
    journal.wait_for("urgent", sent)
    for priority in (0, 4, 9, 200):
        app.send_task("echo", [0], countdown=3600, priority=priority)
    wait_until(lambda: parked(app) == 4)
    assert app.broker.purge("celery") == 4


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_single_active_consumer_stays_single(kind, amqp_url, project, journal):
    source = """
        import time

        @app.task(name="slow")
        def slow(number):
            journal.record("steps", step=f"start {number}")
            time.sleep(2.5 if number == 0 else 0)
            journal.record("steps", step=f"end {number}")
    """
    arguments = {"x-single-active-consumer": True, "x-queue-type": kind}
    queues = [Queue("celery", queue_arguments=arguments)]
    app = project.app(amqp_url, None, source, task_queues=queues)
    first, _ = project.worker(app), project.worker(app)
    for number in range(30):
        app.send_task("slow", [number])
    journal.wait_for("steps", 60)
    steps = journal.runs("steps")
    assert [each["step"] for each in steps] == [
        f"{step} {number}" for number in range(30) for step in ("start", "end")
    ]
    assert len({each["pid"] for each in steps}) == 1
    assert first.stop() == 0
    app.send_task("slow", [30])
    assert journal.wait_for("steps", 62)["pid"] != steps[0]["pid"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [(("guest:guest", "guest:wrong"), "Login was refused"), (("$", "-absent"), "not found")],
)
def test_a_worker_that_is_turned_away_stops_at_once(change, cause, amqp_url, project):
    url = (amqp_url + "$").replace(*change).removesuffix("$")
    app = project.app(url, broker_startup_timeout=10 * TIMEOUT)
    status, output = project.run(OURS, "-A", app.main, "worker")
    assert (status != 0, cause in output, "Traceback" in output) == (True, True, False)
