"""Connecting to a broker: the login in its URL, and a connection that the broker closes."""

import time
from contextlib import closing, contextmanager

from celery_conform.cases import checks
from celery_conform.wire.redis_monitor import CommandLog

RESEND_SECONDS = 0.5


@contextmanager
def with_login(harness):
    """A namespace whose URL has a user, a password and a virtual host with percent-encoding."""
    namespace = harness.namespace()
    harness.add_login(namespace)
    if harness.broker == "rabbitmq":
        yield namespace
        return
    # Other cases share this Redis, so it also lets in a client that does not log in.
    with closing(CommandLog(namespace.wire.client, every_database=True)) as log:
        yield namespace
        # MONITOR shows this word in place of a password.
        namespace.drivers[0].adapter.until(
            lambda: log.commands("(redacted)"), "a login with AUTH or HELLO"
        )


@checks("AMQP-017", "REDIS-021")
def test_logs_in_to_send(harness):
    with with_login(harness) as namespace:
        assert harness.producer(namespace=namespace).send("marker").arguments[0] == ["marker"]


@checks("AMQP-018", "REDIS-022")
def test_logs_in_to_consume(harness):
    with with_login(harness) as namespace:
        harness.worker(namespace=namespace).send().runs()


@contextmanager
def with_password(harness, setting, results=None):
    """A namespace whose Redis URL in that setting has the form `redis://:password@host`."""
    namespace = harness.namespace(results)
    proxy = harness.add_password(namespace, setting)
    yield namespace
    assert proxy.logins, "a login with the URL's password, as the user default"


@checks("REDIS-021")
def test_logs_in_with_a_password_alone_to_send(harness):
    with with_password(harness, "broker_url") as namespace:
        assert b"marker" in harness.producer(namespace=namespace).send("marker").body


@checks("REDIS-022")
def test_logs_in_with_a_password_alone_to_consume(harness):
    with with_password(harness, "broker_url") as namespace:
        harness.worker(namespace=namespace).send().runs()


@checks("RESULT-038")
def test_logs_in_to_store_a_result(harness):
    with with_password(harness, "result_backend", "redis") as namespace:
        harness.worker(namespace=namespace).send().result()


@checks("RESULT-039")
def test_logs_in_to_read_a_result(harness):
    with with_password(harness, "result_backend", "redis") as namespace:
        assert harness.reader(namespace=namespace).outcome("SUCCESS", 5) == {"value": 5}


@checks("LIFE-034")
def test_resumes_or_exits_when_its_connections_are_closed(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url")
    worker = harness.worker(namespace=namespace)
    worker.wait_past_startup()
    worker.wait_briefly()
    network.cut()
    tasks = []

    def resumed_or_exited():
        # The broker can hand a task to the closed connection, so one is not enough.
        tasks.append(worker.send())
        time.sleep(RESEND_SECONDS)
        return worker.adapter.exit_status is not None or any(task.calls for task in tasks)

    worker.adapter.until(
        resumed_or_exited, "the worker to run a task or to exit", outlives_adapter=True
    )
