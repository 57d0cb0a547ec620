import os
import signal
import time

import pika
import pytest
import redis

from tests.support.waiting import TIMEOUT, wait_until


def test_a_broker_restart_loses_and_repeats_nothing(
    durable_server, durable_url, redis_url, project, journal
):
    app = project.app(durable_url, redis_url)
    worker = project.worker(app, "-c", "2")
    tokens = ["ends-meanwhile", "outlasts", "queued"]
    results = [app.send_task("hold", [token]) for token in tokens]
    journal.wait_for("ends-meanwhile")
    journal.wait_for("outlasts")
    durable_server.stop()
    worker.wait_for_log("Trying again")
    journal.release("ends-meanwhile")
    assert results[0].get(timeout=TIMEOUT) == "ends-meanwhile"
    durable_server.resume()
    journal.release("queued")
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
    journal.release("outlasts")
    assert [result.get(timeout=TIMEOUT) for result in results] == tokens
    assert worker.stop() == 0
    assert [len(journal.runs(token)) for token in tokens] == [1, 1, 1]


@pytest.mark.parametrize("fault", ["refuse", "silence"])
def test_a_lost_connection_is_replaced(broker_url, redis_url, proxy_to, project, journal, fault):
    proxy = proxy_to(broker_url)
    query = "?heartbeat=1" if broker_url.startswith("amqp") else ""
    worker = project.worker(project.app(proxy.url + query, redis_url, broker_timeout=1), "-c", "2")
    app = project.app(broker_url, redis_url)
    held = app.send_task("hold", ["a"])
    journal.wait_for("a")
    getattr(proxy, fault)()
    meanwhile = app.send_task("echo", [1])
    worker.wait_for_log("Trying again")
    proxy.restore()
    assert meanwhile.get(timeout=TIMEOUT) == 1
    journal.release("a")
    assert held.get(timeout=TIMEOUT) == "a"
    assert worker.stop() == 0
    assert len(journal.runs("a")) == 1


def test_an_outcome_waits_for_the_result_store(broker_url, redis_url, proxy_to, project, journal):
    store = proxy_to(redis_url)
    app = project.app(broker_url, redis_url)
    worker = project.worker(project.app(broker_url, store.url))
    store.refuse()
    result = app.send_task("record", ["a"])
    worker.wait_for_log("cannot use the result backend")
    assert result.state == "PENDING"
    store.restore()
    assert result.get(timeout=TIMEOUT) == "a"
    assert len(journal.runs("a")) == 1


def test_a_warm_shutdown_waits_to_store_what_cannot_run_again(
    amqp_url, redis_url, proxy_to, project, journal
):
    source = """
        import sys

        if "worker" in sys.argv:
            from celery_wire.worker import lifecycle

            lifecycle._SETTLE_TIMEOUT = 0.1
    """
    proxy = proxy_to(redis_url)
    app = project.app(amqp_url, proxy.url, source, task_acks_late=False)
    worker = project.worker(app)
    result = project.app(amqp_url, redis_url).send_task("hold", ["a"])
    journal.wait_for("a")
    proxy.refuse()
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    journal.release("a")
    worker.wait_for_log("Waiting to store")
    proxy.restore()
    assert (worker.wait(), result.state) == (0, "SUCCESS")


def test_no_ack_while_the_result_store_is_away(broker_url, redis_url, proxy_to, project, journal):
    store = proxy_to(redis_url)
    app = project.app(broker_url, redis_url)
    worker = project.worker(project.app(broker_url, store.url))
    store.refuse()
    result = app.send_task("record", ["a"])
    worker.wait_for_log("cannot use the result backend")
    # A cold shutdown sends the acknowledgements that are due, and hands back the rest.
    worker.signal_group(signal.SIGQUIT)
    worker.wait()
    assert "1 unsettled" in worker.log
    project.worker(app)
    assert result.get(timeout=TIMEOUT) == "a"
    assert len(journal.runs("a")) == 2


def test_a_client_recovers_from_a_cut_while_idle(broker_url, backend_url, proxy_to, project):
    proxies = [proxy_to(url) for url in (broker_url, backend_url) if url != "rpc://"]
    app = project.app(proxies[0].url, proxies[1].url if proxies[1:] else backend_url)
    for _ in range(2):
        result = app.send_task("echo", [1])
        assert result.state == "PENDING"
        for proxy in proxies:
            proxy.cut()
        assert result.state == "PENDING"


def test_a_reply_that_a_cut_connection_swallowed_comes_again(amqp_url, proxy_to, project):
    proxy = proxy_to(amqp_url)
    result = project.app(proxy.url, "rpc://").send_task("echo", [1])
    proxy.silence()
    project.worker(project.app(amqp_url, "rpc://"))
    wait_until(lambda: proxy.dropped_bytes)
    proxy.restore()
    proxy.cut()
    assert result.get(timeout=TIMEOUT) == 1


def test_a_deleted_queue_is_declared_again(amqp_url, project):
    app = project.app(amqp_url, "rpc://")
    project.worker(app)
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        connection.channel().queue_delete("celery")
    assert app.send_task("echo", [2]).get(timeout=TIMEOUT) == 2


def test_heartbeats_go_on_during_a_long_task(amqp_url, project, journal):
    app = project.app(f"{amqp_url}?heartbeat=2", "rpc://")
    worker = project.worker(app)
    result = app.send_task("hold", ["a"])
    # RabbitMQ drops a peer that misses two heartbeats.
    outlasted = journal.wait_for("a")["time"] + 6.5
    wait_until(lambda: time.time() > outlasted)
    journal.release("a")
    assert result.get(timeout=TIMEOUT) == "a"
    assert "Trying again" not in worker.log


def test_a_claim_is_renewed_during_a_long_task(redis_url, project, journal):
    app = project.app(redis_url)
    project.worker(app)
    app.send_task("hold", ["a"])
    started = journal.wait_for("a")["time"]
    with redis.from_url(redis_url) as client:
        wait_until(lambda: client.zcount("unacked_index", started + 1, "+inf") == 1)
