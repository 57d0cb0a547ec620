"""How a producer uses each broker: packing, declarations, routing and priority."""

import json
from datetime import timedelta

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    PRIORITY_QUEUE,
    QUORUM_QUEUE,
    ROUTED_QUEUES,
    wrong_key_types,
)
from celery_conform.servers.amqp_proxy import AmqpProxy
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import from_now, read_time
from celery_conform.wire.redis_keys import priority_list

BACKLOG = 10_000


@checks("AMQP-002")
def test_sends_the_body_as_raw_bytes(producer):
    assert b"marker" in producer.send("marker").body


@checks("AMQP-003")
def test_sends_header_text_as_long_strings(producer):
    headers = producer.send().headers
    assert [name for name, value in headers.items() if isinstance(value, bytes)] == []


@checks("AMQP-006")
def test_marks_messages_persistent(producer):
    assert producer.send().properties["delivery_mode"] == 2


@checks("AMQP-007")
def test_does_not_consume(producer):
    producer.send()
    assert not producer.wire.is_consumed(producer.queue)


@checks("AMQP-004")
def test_declares_the_queue_first(harness):
    producer = harness.producer(namespace=harness.namespace(declared=False))
    producer.submit("marker")
    assert b"marker" in producer.take().body


@checks("AMQP-005")
def test_agrees_with_a_peer_on_the_default_topology(harness):
    namespace = harness.namespace()
    namespace.wire.bind("celery", "celery", "celery")
    producer = harness.producer(namespace=namespace)
    producer.submit("marker")
    assert b"marker" in producer.take().body


@checks("AMQP-012")
def test_agrees_with_a_peer_on_a_quorum_queue(harness):
    assert harness.producer(queues=QUORUM_QUEUE).send(2, 3).arguments[0] == [2, 3]


@checks("AMQP-014")
def test_writes_expiration_as_the_milliseconds_left(producer):
    for seconds in (600, 60 * 86400):  # The second does not fit in 32 bits as milliseconds.
        before = from_now(0)
        message = producer.send(expires=seconds)
        if (expiration := message.properties.get("expiration")) is not None:
            assert expiration.isdecimal()
            sent = read_time(message.headers["expires"]) - timedelta(milliseconds=int(expiration))
            assert before - timedelta(seconds=1) <= sent <= from_now(1)


@checks("AMQP-014")
def test_writes_no_negative_expiration(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url", AmqpProxy)
    producer = harness.producer(namespace=namespace)
    # The library may refuse this task. If it sends a negative number, RabbitMQ closes the channel.
    producer.try_to_submit("expired", expires=from_now(-60).isoformat())
    producer.submit("marker")
    while b"marker" not in producer.take().body:
        pass
    # A library that opens a new channel has sent the marker all the same.
    assert not network.has_refused("invalid expiration"), "no expiration that RabbitMQ refuses"


@checks("AMQP-015")
def test_delivers_a_task_that_expires_in_decades(harness):
    producer = harness.producer(namespace=harness.namespace())
    producer.submit("marker", expires=from_now(50 * 365 * 86400).isoformat())
    producer.submit()
    assert b"marker" in producer.take().body


@checks("REDIS-002")
def test_pushes_on_the_left(producer):
    markers = ["first", "second", "third"]
    for marker in markers:
        producer.submit(marker)
    producer.adapter.until(lambda: producer.wire.waiting(producer.queue) == 3, "three messages")
    for marker in markers:
        assert marker.encode() in producer.take().body


@checks("REDIS-003")
def test_writes_a_valid_envelope(producer):
    message = producer.send("é")
    assert_valid("redis-envelope", message.envelope)
    assert message.arguments[0] == ["é"]


@checks("REDIS-004")
def test_sends_the_body_in_base64(producer):
    assert producer.send().properties["body_encoding"] == "base64"


@checks("REDIS-005")
def test_never_repeats_a_delivery_tag(harness):
    # Two new processes, because a counter starts at the same number in each.
    producers = [harness.producer(namespace=harness.namespace()) for _ in range(2)]
    tags = [each.send().properties["delivery_tag"] for each in producers for _ in range(3)]
    assert all(isinstance(tag, str) for tag in tags), (
        f"each delivery tag to be a string, but they are {tags}"
    )
    assert len(set(tags)) == len(tags)


@checks("REDIS-006")
def test_sends_delivery_info(producer):
    info = producer.send().properties["delivery_info"]
    assert isinstance(info, dict)
    assert (type(info["exchange"]), type(info["routing_key"])) == (str, str)


@checks("REDIS-007")
def test_keeps_the_types_of_keys(producer):
    producer.submit()
    producer.adapter.until(lambda: "celery" in producer.wire.key_types(), "the key 'celery'")
    assert wrong_key_types(producer.wire.key_types()) == {}


@checks("REDIS-032")
def test_gives_the_queue_no_expiry(producer):
    # The second message shows that the producer has finished sending the first.
    producer.submit()
    producer.submit()
    producer.adapter.until(lambda: producer.wire.waiting(producer.queue) == 2, "two messages")
    seconds = producer.wire.client.ttl(producer.queue)
    assert seconds == -1, f"the queue's list to have no expiry, but it has one of {seconds} s"


@checks("REDIS-032")
def test_removes_nothing_from_a_long_queue(producer):
    wire, queue = producer.wire, producer.queue
    wire.client.lpush(queue, *[json.dumps(producer.send().envelope)] * BACKLOG)
    producer.submit()
    producer.submit()
    producer.adapter.until(
        lambda: wire.waiting(queue) == BACKLOG + 2,
        f"the queue to hold its {BACKLOG:,} earlier messages and the two new ones",
    )
    wire.client.delete(queue)


@checks("REDIS-019")
def test_prefixes_keys_but_not_delivery_info(harness):
    producer = harness.producer(key_prefix="app1")
    message = producer.send()
    assert (message.exchange, message.routing_key) in [("", "celery"), ("celery", "celery")]
    assert [key for key in producer.wire.key_types() if not key.startswith("app1")] == []


@checks("ROUTE-001")
def test_sends_to_the_named_queue_only(producer):
    assert producer.send(2, 3, queue="other").arguments[0] == [2, 3]
    assert producer.wire.waiting(producer.queue) == 0


@checks("ROUTE-002")
def test_gives_delivery_info_that_leads_to_the_queue(producer):
    assert_leads_to(producer, producer.send(queue="other"), "other")


@checks("REDIS-031")
def test_gives_delivery_info_that_leads_to_its_default_queue(harness):
    producer = harness.producer(queue="not-the-default")
    # A Celery worker binds its queue to an exchange of the same name, so that is a way to it too.
    producer.wire.bind(producer.queue, producer.queue, producer.queue)
    assert_leads_to(producer, producer.send(), producer.queue)


def assert_leads_to(producer, message, name):
    bindings = producer.wire.bindings(message.exchange) if message.exchange else []
    bound = [queue for key, *_, queue in bindings if key == message.routing_key]
    assert (bound if message.exchange else [message.routing_key]) == [name], (
        f'delivery_info to lead only to the queue "{name}"'
    )


@checks("ROUTE-003")
def test_routes_through_a_direct_exchange(harness):
    bindings = {"first": "invoice", "second": "invoice", "other": "invoice.copy"}
    assert_reaches(harness, "office", "direct", bindings, "invoice", ["first", "second"])


@checks("ROUTE-004")
def test_routes_through_a_topic_exchange(harness):
    bindings = {"star": "bond.*.us", "hash": "bond.#", "short": "bond.*", "other": "bond.*.eu"}
    assert_reaches(harness, "market", "topic", bindings, "bond.gov.us", ["star", "hash"])


@checks("ROUTE-004")
def test_matches_the_whole_routing_key(harness):
    bindings = {"exact": "fund.a+b.us", "end": "a+b.us", "start": "fund.a+b", "dot": "fund.a.b.us"}
    assert_reaches(harness, "market", "topic", bindings, "fund.a+b.us", ["exact"])


@checks("ROUTE-003")
def test_finds_a_queue_that_is_bound_later(harness):
    assert_reaches(harness, "office", "direct", {"early": "memo"}, "memo", ["early"])
    assert_reaches(harness, "office", "direct", {"late": "memo"}, "memo", ["late"])


def assert_reaches(harness, exchange, type, bindings, routing_key, wanted):
    producer = harness.producer(queues=ROUTED_QUEUES)
    for queue, key in bindings.items():
        producer.wire.bind(f"{exchange}-{queue}", exchange, key, type)
    producer.submit(exchange=exchange, routing_key=routing_key)
    producer.send()  # Once this has arrived, every copy of the other has been routed.

    def reached():
        return [queue for queue in bindings if producer.wire.waiting(f"{exchange}-{queue}")]

    # Each of RabbitMQ's queues takes in its copy in its own time.
    producer.adapter.until(lambda: set(reached()) >= set(wanted), f"a copy in each of {wanted}")
    found = reached()
    assert found == wanted, f"a copy only in the queues {wanted}"


@checks("ROUTE-008")
@variants("priority", {"0": 0, "5": 5, "9": 9})
def test_sends_the_priority(producer, priority):
    sent = producer.send(priority=priority).properties.get("priority", 0)
    assert (type(sent), sent) == (int, priority)


@checks("ROUTE-009")
@variants("priority", {str(number): number for number in (0, 2, 3, 5, 6, 8, 9)})
def test_chooses_the_list_by_priority(producer, priority):
    producer.submit(priority=priority)
    producer.adapter.until(lambda: producer.wire.waiting(producer.queue), "a message")
    assert priority_list(producer.queue, priority) in producer.wire.key_types()


@checks("ROUTE-010")
def test_agrees_with_a_peer_on_a_priority_queue(harness):
    assert harness.producer(queues=PRIORITY_QUEUE).send(priority=5).properties["priority"] == 5
