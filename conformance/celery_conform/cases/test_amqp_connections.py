"""What a worker owes an AMQP connection: heartbeats, and only that channel's delivery tags."""

import time
from contextlib import suppress

from celery_conform.cases import checks
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.worker import SOON_SECONDS
from celery_conform.servers.amqp_proxy import HEARTBEAT_SECONDS, AmqpProxy, HeartbeatProxy

# Any frame counts as a heartbeat, but an acknowledgement that is on its way proves nothing.
IN_FLIGHT_SECONDS = 0.1


@checks("AMQP-020")
def test_sends_the_heartbeats_that_it_agreed_to(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url", HeartbeatProxy)
    worker = harness.worker(namespace=namespace)

    def agreed():
        consumers = [each for each in network.clients if worker.queue.encode() in each.queues]
        return [each for each in consumers if each.heartbeat == HEARTBEAT_SECONDS]

    def sends_heartbeats(when):
        since = time.monotonic() + IN_FLIGHT_SECONDS
        worker.adapter.until(
            lambda: all(each.last_frame_at > since for each in agreed()),
            f"an AMQP heartbeat {when}, since the worker agreed to one every second",
        )

    call = worker.send(HOLD).runs()
    sends_heartbeats("while a task runs")
    call.answer(returns(None))
    sends_heartbeats("while no task runs")


@checks("AMQP-021")
def test_acknowledges_no_tag_of_a_lost_channel(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url", AmqpProxy)
    # Slots for the first task, its redelivery and the second task.
    worker = harness.worker(namespace=namespace, acks_late=True, concurrency=3)
    # Its tag is 2, after the warm-up's. A new channel gives 1 to its redelivery, and 2 to the next.
    old = worker.send(HOLD).runs()
    worker.wait_past_startup()
    network.cut()
    task = worker.send(HOLD)
    # A worker can also exit, or reconnect only when its tasks have ended.
    with suppress(AssertionError):
        task.runs(within=SOON_SECONDS)
    if not task.calls:
        return
    old.answer(returns(None))
    worker.wait_briefly()
    assert not network.unknown_tags, "no acknowledgement of a tag that its channel does not know"
    worker.kill()

    def is_back():
        message = worker.wire.take(worker.queue)
        return message and message.headers.get("id") == task.id

    what = "a running task's message to be still unacknowledged, and so requeued by a kill"
    worker.adapter.until(is_back, what, outlives_adapter=True)
