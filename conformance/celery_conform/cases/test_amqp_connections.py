"""What a worker owes an AMQP connection: heartbeats, and only that channel's delivery tags."""

import time
from contextlib import suppress

from celery_conform.adapters.process import STEP_SECONDS
from celery_conform.cases import checks
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.harness.case import CannotBeChecked
from celery_conform.servers.amqp_proxy import AmqpProxy, HeartbeatProxy

# Any frame counts as a heartbeat, but an acknowledgement that is on its way proves nothing.
IN_FLIGHT_SECONDS = 0.5
# A client can answer the proxy's proposal with a longer interval. This is RabbitMQ's default.
LONGEST_HEARTBEAT_SECONDS = 60


@checks("AMQP-020")
def test_sends_the_heartbeats_that_it_agreed_to(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url", HeartbeatProxy)
    worker = harness.worker(namespace=namespace)

    def agreed():
        # An empty name stands for the queue that the channel declared last.
        names = {worker.queue.encode(), b""}
        return [each for each in network.clients if each.heartbeat and names & each.queues]

    interval = max((each.heartbeat for each in agreed()), default=0)
    if interval > LONGEST_HEARTBEAT_SECONDS:
        raise CannotBeChecked(f"a heartbeat interval of {interval} s is too long to wait for")

    def sends_heartbeats(when):
        since = time.monotonic() + IN_FLIGHT_SECONDS
        worker.adapter.until(
            lambda: all(each.last_frame_at > since for each in agreed()),
            f"an AMQP heartbeat {when}, since the worker agreed to one every {interval} s",
            # The timeout is scaled, and the worker's interval is not.
            within=STEP_SECONDS + interval / worker.adapter.timeout_scale,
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
    first = worker.send(HOLD)
    old = first.runs()
    worker.wait_past_startup()
    network.cut()
    task = worker.send(HOLD)
    with suppress(AssertionError):
        task.runs()
    if not task.calls:
        # A worker can also exit, or take no new task until its running ones have ended.
        first.script.answers = (returns(None),)
        for call in first.calls:
            call.answer(returns(None))
        try:
            worker.adapter.until(
                lambda: task.calls or worker.adapter.exit_status is not None,
                "the worker to run a task on a new channel, or to exit",
                outlives_adapter=True,
            )
        except AssertionError:  # That breaks another requirement, which has its own case.
            raise CannotBeChecked("the worker neither reconnects nor exits") from None
    old.answer(returns(None))
    worker.wait_briefly()
    assert not network.has_refused("unknown delivery tag"), (
        "no acknowledgement of a tag that its channel does not know"
    )
    worker.kill()

    def is_back():
        message = worker.wire.take(worker.queue)
        return message and message.headers.get("id") == task.id

    what = "a running task's message to be still unacknowledged, and so requeued by a kill"
    worker.adapter.until(is_back, what, outlives_adapter=True)
