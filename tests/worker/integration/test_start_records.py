"""The records of at-most-once tasks on RabbitMQ, under policies and on a cluster."""

import time

import pytest

from celery_wire import WorkerLostError
from tests.support.at_most_once import at_most_once_app, our_worker, quarantined
from tests.support.clusters import RabbitCluster
from tests.support.waiting import TIMEOUT, wait_until


def kill_in_a_task(worker, app, journal):
    result = app.send_task("hold", ["killed"])
    journal.wait_for("killed")
    # RabbitMQ may drop what it has not yet read from a dead connection. Any reply comes later.
    assert app.control.ping(timeout=TIMEOUT, limit=1)
    worker.kill()
    return result


@pytest.mark.parametrize(
    "policy",
    [{"dead-letter-exchange": "dead", "dead-letter-routing-key": "dead"}, {"message-ttl": 1000}],
    ids=["dead-letter-routing-key", "message-ttl"],
)
def test_a_policy_loses_no_task_that_is_cut_off(
    policy, vhost, amqp_url, redis_url, project, journal
):
    vhost.set_policy(".*", policy)
    app = at_most_once_app(project, amqp_url, redis_url, grace=5)
    result = kill_in_a_task(our_worker(project, app), app, journal)
    killed_at = time.monotonic()
    vhost.set_policy(r"^(?!celery-wire\.cut-off)", policy)  # No worker reads that queue now.
    our_worker(project, app)
    with pytest.raises(WorkerLostError):
        result.get(TIMEOUT)
    assert time.monotonic() - killed_at >= 4
    wait_until(lambda: quarantined(amqp_url) == {result.id})


def test_a_policy_does_not_shorten_the_grace_period(
    vhost, amqp_url, redis_url, proxy_to, project, journal
):
    grace = 10
    vhost.set_policy(r"^celery-wire\.(running|grace)", {"message-ttl": 500})
    proxy, app = proxy_to(amqp_url), project.app(amqp_url, redis_url)
    worker = our_worker(project, at_most_once_app(project, proxy.url, redis_url, grace=grace))
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    peer = our_worker(project, at_most_once_app(project, amqp_url, redis_url, grace=grace))
    proxy.refuse()
    lost_at = time.monotonic()
    wait_until(lambda: time.monotonic() > lost_at + 3)
    proxy.restore()
    wait_until(lambda: time.monotonic() > lost_at + grace + 3)
    assert held.state == "PENDING"
    journal.release("held")
    held.get(TIMEOUT)
    assert (worker.stop(), peer.stop()) == (0, 0)
    assert (quarantined(amqp_url), vhost.ready("celery-wire.cut-off.celery")) == (set(), 0)


def test_records_move_from_a_node_that_is_lost(stack, redis_url, project, journal):
    cluster = RabbitCluster(stack)
    queues = [{"name": "celery", "type": "quorum"}]
    app = at_most_once_app(project, cluster.url, redis_url, grace=1, task_queues=queues)
    worker = our_worker(project, app)
    cluster.nodes[0].stop(kill=True)
    worker.wait_for_log("Trying again")
    app.send_task("echo", [1]).get(TIMEOUT)
    result = kill_in_a_task(worker, app, journal)
    our_worker(project, app)
    with pytest.raises(WorkerLostError):
        result.get(TIMEOUT)
