"""The connections of a producer or a result reader: closed by the server, or never closed."""

import time
from contextlib import suppress

from pika.exceptions import NackError

from celery_conform.cases import checks
from celery_conform.cases.test_reader import SHORT_SECONDS, begin_waiting
from celery_conform.servers.amqp_proxy import AmqpProxy
from celery_conform.wire.messages import new_id, result_record

SENDS = 100
# For a library that reads its connection in the background, to see that it is closed.
IDLE_SECONDS = 0.3


def answer_unless_exited(adapter):
    """The answer to the last request, or None if the adapter has exited instead."""
    try:
        return adapter.reply()
    except AssertionError:
        if adapter.exit_status is None:
            raise
        return None


def repeat_until(adapter, request, is_done, what):
    """Gives the first answer that is as wanted, or None if the adapter has exited."""

    def attempt():
        request()
        answer = answer_unless_exited(adapter)
        return [answer] if answer is None or is_done(answer) else None

    return adapter.until(attempt, what, outlives_adapter=True)[0]


@checks("LIFE-039")
def test_sends_again_and_loses_nothing(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url")
    producer = harness.producer(namespace=namespace)
    producer.send("before")
    network.cut()
    time.sleep(IDLE_SECONDS)
    markers = []

    def send():
        markers.append(new_id())
        producer.start_submitting(markers[-1])

    def has_arrived():
        message = producer.wire.take(producer.queue)
        return message and markers[-1].encode() in message.body

    what = "a send to succeed after the connection was closed"
    if repeat_until(producer.adapter, send, lambda answer: "error" not in answer, what):
        producer.adapter.until(has_arrived, "the task that the library reported as sent")


@checks("LIFE-040")
def test_leaves_nothing_open_for_each_send(harness):
    namespace = harness.namespace()
    has_channels = harness.broker == "rabbitmq"
    network = harness.proxy(namespace, "broker_url", *([AmqpProxy] if has_channels else []))
    producer = harness.producer(namespace=namespace)
    for number in range(SENDS):
        producer.submit(number)
    producer.adapter.until(
        lambda: producer.wire.waiting(producer.queue) >= SENDS, f"{SENDS} messages in the queue"
    )

    def count_open():
        if has_channels:
            return sum(len(client.channels) or 1 for client in network.clients)
        return network.open_connections

    producer.adapter.until(
        lambda: count_open() <= SENDS // 2,
        f"at most {SENDS // 2} connections or channels to be open after {SENDS} sends",
    )


def proxied_reader(harness):
    namespace = harness.namespace("redis")
    network = harness.proxy(namespace, "result_backend")
    return harness.reader(namespace=namespace), network


def assert_is_woken(reader):
    begin_waiting(reader, id := new_id())
    reader.results.write(id, result_record(id, "SUCCESS", 5))
    assert reader.adapter.reply() == {"value": 5}


@checks("RESULT-042")
def test_reads_results_again(harness):
    reader, network = proxied_reader(harness)
    assert_is_woken(reader)
    network.cut()
    reader.results.write(id := new_id(), result_record(id, "SUCCESS", 6))
    if repeat_until(
        reader.adapter,
        lambda: reader.start_waiting(id),
        lambda answer: answer == {"value": 6},
        "a stored result to be read after the connection was closed",
    ):
        assert_is_woken(reader)


@checks("RESULT-043")
def test_ends_a_wait_whose_result_came_while_it_was_disconnected(harness):
    reader, network = proxied_reader(harness)
    begin_waiting(reader, id := new_id())
    time.sleep(IDLE_SECONDS)
    network.silence()
    reader.results.write(id, result_record(id, "SUCCESS", 5))
    network.restore()
    network.cut()
    answer = answer_unless_exited(reader.adapter)
    is_error = answer is None or answer.keys() & {"exception", "error"}
    assert is_error or answer == {"value": 5}, f"the stored value 5 or an error, not {answer}"


@checks("RESULT-044")
def test_reads_replies_again(harness):
    namespace = harness.namespace("rpc")
    network = harness.proxy(namespace, "broker_url")
    reader = harness.reader(results="rpc", namespace=namespace)
    assert reader.outcome("SUCCESS", 5) == {"value": 5}
    network.cut()
    time.sleep(IDLE_SECONDS)

    def got_a_reply_or_exited():
        reader.start_submitting()
        if (sent := answer_unless_exited(reader.adapter)) is None or "error" in sent:
            return sent is None
        request = reader.take()
        # RabbitMQ can still be deleting the reply queue of the closed connection.
        with suppress(NackError):
            reader.reply(request, "SUCCESS", 6)
        reader.start_waiting(request.headers["id"], 2 * SHORT_SECONDS)
        return answer_unless_exited(reader.adapter) in (None, {"value": 6})

    what = "a reply to be read after the connection was closed"
    reader.adapter.until(got_a_reply_or_exited, what, outlives_adapter=True)
