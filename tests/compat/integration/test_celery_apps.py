"""Our worker runs an unchanged Celery app, and Celery's own client sends to it."""

import json
import os
import signal
import time

import celery
import pika
import pytest
from celery import chord, exceptions

from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until

TASKS = """
import os, time
from celery import Task, shared_task, signals
from celery.exceptions import SoftTimeLimitExceeded

task = lambda **options: app.task(shared=False, **options)

@task(name="describe", bind=True)
def describe(self):
    if not self.request.retries:
        raise self.retry(countdown=0.3)
    names = "id", "retries", "headers", "delivery_info", "hostname", "called_directly"
    return {name: getattr(self.request, name) for name in names}

@task(name="flaky", bind=True, autoretry_for=(KeyError,), max_retries=2, default_retry_delay=0)
def flaky(self):
    raise KeyError(self.request.retries)

class Audited(Task):
    def __call__(self, *args):
        return ["audited", super().__call__(*args)]

    def on_success(self, value, task_id, args, kwargs):
        raise RuntimeError("a fault in on_success")

    def on_failure(self, error, task_id, args, kwargs, info):
        journal.record("on_failure", error=type(error).__name__)

@task(name="nap", base=Audited)
def nap(seconds):
    try:
        time.sleep(seconds)
    except SoftTimeLimitExceeded:
        return "woken"

@task(name="total")
def total(numbers):
    return sum(numbers)

@task(name="limited", rate_limit="1/s")
def limited():
    return time.time()

def note(signal, task_id=None, request=None, **_):
    journal.record(signal.name, id=request.id if request else task_id)

if "worker" in __import__("sys").argv:
    for name in SIGNALS:
        getattr(signals, name).connect(note)
"""
WORKER_SIGNALS = (
    "celeryd_init",
    "worker_init",
    "celeryd_after_setup",
    "worker_process_init",
    "worker_ready",
    "worker_process_shutdown",
    "worker_shutdown",
)
TASK_SIGNALS = ("task_prerun", "task_postrun", "task_success", "task_retry", "task_failure")


def celery_app(project, broker, backend, source="", **settings):
    signals = f"SIGNALS = {(*WORKER_SIGNALS, *TASK_SIGNALS, 'task_revoked')}"
    return project.app(broker, backend, signals + TASKS + source, CELERY, **settings)


def our_worker(project, app, *options):
    defaults = "-n", "ours@test", "-c", "2", "-l", "info"
    worker = project.start(OURS, "-A", app.main, "worker", *defaults, *options)
    worker.wait_for_log(" ready.")
    return worker


def get(result):
    return result.get(timeout=TIMEOUT, interval=0.02)


def test_tasks_behave_as_under_celery(broker_url, redis_url, project, journal):
    prefix = {"global_keyprefix": "shop:"} if broker_url == redis_url else {}
    app = celery_app(project, broker_url, redis_url, broker_transport_options=prefix)
    tasks = app.tasks
    expired = tasks["record"].apply_async(["never"], expires=0.001)
    worker = our_worker(project, app)

    described = tasks["describe"].apply_async(headers={"tenant": "a"}, priority=3)
    flaky, unknown = tasks["flaky"].delay(), app.send_task("unknown")
    soft = tasks["nap"].apply_async([TIMEOUT], soft_time_limit=1)
    hard = tasks["nap"].apply_async([TIMEOUT], time_limit=0.5)
    revoked = tasks["record"].apply_async(["never"], countdown=3600)
    revoked.revoke()
    sent_at = time.time()
    limited = [tasks["limited"].delay() for _ in range(3)]
    flow = chord([tasks["echo"].s(2), tasks["echo"].s(3)], tasks["total"].s()) | tasks["echo"].s()

    assert get(flow.delay()) == 5
    assert get(described) == {
        "id": described.id,
        "retries": 1,
        "headers": {"tenant": "a"},
        "delivery_info": {
            "exchange": "",
            "routing_key": "celery",
            "priority": 3,
            "redelivered": False,
        },
        "hostname": "ours@test",
        "called_directly": False,
    }
    assert get(soft) == ["audited", "woken"]
    worker.wait_for_log("a fault in on_success")
    with pytest.raises(KeyError, match="2"):
        get(flaky)
    with pytest.raises(exceptions.NotRegistered):
        get(unknown)
    with pytest.raises(exceptions.TimeLimitExceeded):
        get(hard)
    assert journal.wait_for("on_failure")["error"] == "TimeLimitExceeded"
    with pytest.raises(exceptions.TaskRevokedError):
        get(revoked)
    assert max(map(get, limited)) >= sent_at + 2
    if broker_url == redis_url:  # RabbitMQ drops it itself.
        with pytest.raises(exceptions.TaskRevokedError):
            get(expired)
        assert journal.wait_for("task_revoked")["id"] == expired.id

    held = tasks["hold"].delay("held")
    journal.wait_for("held")
    held.revoke(terminate=True)
    with pytest.raises(exceptions.TaskRevokedError):
        get(held)

    assert worker.stop() == 0
    assert [name for name in (*WORKER_SIGNALS, *TASK_SIGNALS) if not journal.runs(name)] == []
    # Before 5.7, Celery's tracer takes a fault in `on_success` for a failure too.
    failed = {flaky.id, hard.id} | ({soft.id} if celery.VERSION < (5, 7) else set())
    assert {run["id"] for run in journal.runs("task_failure")} == failed
    assert journal.runs("never") == []
    assert "differs from Celery" not in worker.log


def test_a_file_backend_and_a_message_that_it_cannot_store(redis_url, project):
    (results := project.directory / "results").mkdir()
    app = celery_app(project, redis_url, f"file://{results}", result_chord_retry_interval=0.1)
    worker = our_worker(project, app, "-P", "threads")
    app.send_task("unknown", task_id="no/such/folder")
    echo = app.tasks["echo"]
    assert get(chord([echo.s(2), echo.s(3)], app.tasks["total"].s()).delay()) == 5
    with pytest.raises(exceptions.NotRegistered):
        get(app.send_task("unknown"))
    worker.wait_for_log("Quarantined a message", 2)


def test_outcomes_wait_for_an_absent_backend(redis_url, proxy_to, project, journal):
    store = proxy_to(redis_url)
    no_patience = {"result_backend_transport_options": {"retry_policy": {"max_retries": 0}}}
    worker = our_worker(project, celery_app(project, redis_url, store.url, **no_patience))
    client = celery_app(project, redis_url, redis_url)
    store.refuse()
    ran, unknown = client.send_task("record", ["once"]), client.send_task("unknown")
    worker.wait_for_log("cannot use the result backend")
    store.restore()
    assert get(ran) == "once"
    with pytest.raises(exceptions.NotRegistered):
        get(unknown)
    assert len(journal.runs("once")) == 1


def test_rpc_results_from_the_worker_and_from_a_process_forked_later(amqp_url, project, journal):
    source = """
@task(name="port")
def port():
    with app.producer_or_acquire() as producer:
        return producer.channel.connection.sock.getsockname()[1]

@signals.worker_ready.connect
def ready(**_):
    journal.record("parent", port=port())
"""
    app = celery_app(project, amqp_url, "rpc://", source)
    our_worker(project, app, "-c", "1")
    held = app.tasks["hold"].delay("held")
    os.kill(journal.wait_for("held")["pid"], signal.SIGKILL)
    with pytest.raises(exceptions.WorkerLostError):
        get(held)
    assert get(app.tasks["port"].delay()) != journal.wait_for("parent")["port"]
    assert get(app.tasks["retry_once"].delay()) == 1


def test_queues_routes_and_priorities_beside_celerys_worker(amqp_url, redis_url, project, journal):
    source = """
from kombu import Exchange, Queue
app.conf.task_queues = [
    Queue("plain"),
    Queue("urgent", Exchange("jobs", "topic"), "urgent.#", max_priority=5, message_ttl=600),
    Queue("safe", Exchange("jobs", "topic"), "safe.#", queue_arguments={"x-queue-type": "quorum"}),
]
app.conf.task_default_queue = "plain"
app.conf.task_routes = {"record": {"exchange": "jobs", "routing_key": "urgent.now"}}
"""
    app = celery_app(project, amqp_url, redis_url, source, worker_prefetch_multiplier=1)
    # Celery's worker has consumed quorum queues since 5.5.
    queues = ["plain", "urgent", "safe"] if celery.VERSION >= (5, 5) else ["plain", "urgent"]
    theirs = project.worker(app, "-Q", ",".join(queues))
    for queue in queues:
        app.control.cancel_consumer(queue, reply=True, limit=1, timeout=TIMEOUT)
    record = app.tasks["record"]
    low, high = (record.apply_async(["order"], priority=priority) for priority in (1, 5))
    ours = our_worker(project, app, "-c", "1")
    journal.wait_for("order", 2)
    assert [run["id"] for run in journal.runs("order")] == [high.id, low.id]
    assert get(app.tasks["echo"].delay(1)) == 1
    later = app.tasks["echo"].apply_async([2], queue="safe", routing_key="safe.x", countdown=1)
    assert get(later) == 2
    assert len(app.control.ping(limit=2, timeout=TIMEOUT)) == 2
    assert "PRECONDITION_FAILED" not in ours.log + theirs.log
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        assert connection.channel().queue_declare("urgent", passive=True).method.consumer_count


DJANGO = {
    "site_/__init__": "from .celery import app as celery_app",
    "site_/celery": """
        import os
        from celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_.settings")
        app = Celery("site_")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
    """,
    "site_/settings": """
        from celery.schedules import crontab

        SECRET_KEY = "test"
        INSTALLED_APPS = ["shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
        CELERY_BROKER_URL = "redis+socket://replaced-by-the-flag.sock"
        CELERY_BROKER_TRANSPORT_OPTIONS = {"visibility_timeout": 600}
        CELERY_TASK_DEFAULT_QUEUE = "shop"
        CELERY_TIMEZONE = "Asia/Tokyo"
        CELERY_WORKER_AUTOSCALER = "celery.worker.autoscale.Autoscaler"
        CELERY_BEAT_SCHEDULE = {
            "often": {"task": "shop.tasks.order", "schedule": 0.5, "args": ["by beat"]},
            "weekly": {"task": "shop.tasks.order", "schedule": crontab(30, 7, "mon"), "args": [""]},
        }
    """,
    "shop/__init__": "",
    "shop/models": """
        from django.db import models

        class Order(models.Model):
            item = models.TextField()
    """,
    "shop/tasks": """
        from celery import current_app, shared_task
        from shop.models import Order

        @shared_task
        def order(item):
            Order.objects.create(item=item)
            return current_app.conf.broker_transport_options

        @shared_task
        def items():
            return sorted({order.item for order in Order.objects.all()})
    """,
}


def test_a_django_project(redis_url, project):
    for name, source in DJANGO.items():
        (project.directory / name).parent.mkdir(exist_ok=True)
        project.write(name, source)
    migrate = "-m", "django", "migrate", "--run-syncdb", "--settings", "site_.settings"
    assert project.run("python", *migrate)[0] == 0
    target = "-A", "site_", "-b", redis_url, "--result-backend", redis_url
    worker = project.start(OURS, *target, "worker", "-c", "1", "-l", "info", "-B")
    listing = project.start(OURS, *target, "beat", "--list", "--json")
    worker.wait_for_log(" ready.")
    assert "differs from Celery: worker_autoscaler" in worker.log

    client = project.app(redis_url, redis_url, library=CELERY, task_default_queue="shop")
    options = get(client.send_task("shop.tasks.order", ["tea"]))
    assert options == {"visibility_timeout": 600}
    wait_until(lambda: get(client.send_task("shop.tasks.items")) == ["by beat", "tea"])
    assert listing.wait() == 0
    runs = {row["name"]: row["next_run"] for row in json.loads(listing.log)}
    assert runs["weekly"].endswith("T07:30:00+09:00")
