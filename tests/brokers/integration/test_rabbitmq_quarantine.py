"""Quarantine on RabbitMQ as operators run it: policies, alarms, permissions and each other."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pika
import pytest

from celery_conform.wire.quarantine import read_quarantine
from celery_conform.wire.rabbitmq import RabbitWire
from celery_wire.brokers.base import Decision
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.lock import Lock
from celery_wire.brokers.rabbitmq.messages import Incoming, Outgoing
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.quarantine import RabbitQuarantine, quarantined_copy, store
from celery_wire.brokers.rabbitmq.quarantine.store import Editor
from celery_wire.errors import BrokerBlocked, SendRefused
from celery_wire.protocol.safety.kept import Label
from tests.support.commands import cli, listed
from tests.support.consumer import BlockingConsumer
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import TIMEOUT, wait_until

STREAM, SPARE = "celery-wire.quarantined.celery", "celery-wire.quarantined-spare.celery"
OLD_QUEUE = "celery-wire.quarantine.celery"
HEADERS = {"table": {"a": [1, None]}, "array": ["b"], "text": "c"}


class Operator:
    """One process's view of the quarantine of `celery`. It can also add to it, as a worker does."""

    def __init__(self, url):
        self._address = Address(url, 5)
        self._publisher = Publisher(self._address)
        self.quarantine = RabbitQuarantine(self._address, self._publisher)

    def add(self, *ids, body=b"body", headers=HEADERS):
        header = b"\0\x3c" + bytes(10) + Outgoing.of(b"", {"application_headers": headers}).written
        original = Incoming("", 1, False, "", "", header, body)
        labels = [Label(each, "a reason", "2020-01-01T00:00:00+00:00", "w") for each in ids]
        self._publisher.publish([quarantined_copy("celery", original, each) for each in labels])

    def review(self, decision=Decision.KEEP, ids=None):
        seen = {}

        def decide(entry):
            assert entry.label.id not in seen
            seen[entry.label.id] = entry
            return decision if ids is None or entry.label.id in ids else Decision.KEEP

        self.quarantine.review("celery", decide)
        return seen

    def close(self):
        self._publisher.close()


@pytest.fixture
def operator(amqp_url):
    with channel_to(amqp_url) as channel:
        channel.queue_declare("celery", durable=True)
    with closing(Operator(amqp_url)) as operator:
        yield operator


@pytest.fixture
def quick_compaction(monkeypatch):
    """It waits for writes that are on their way. Where there are none, it need not."""
    monkeypatch.setattr(store, "_LONGEST_WRITE", 0)


@contextmanager
def channel_to(url):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def add_as_version_1(url, label, body=b"old"):
    headers = HEADERS | ({"celery-wire-quarantine": {"version": "1", **label}} if label else {})
    with channel_to(url) as channel:
        channel.queue_declare(OLD_QUEUE, durable=True, arguments={"x-queue-type": "classic"})
        channel.basic_publish("", OLD_QUEUE, body, pika.BasicProperties(headers=headers))


def replayed(url):
    with channel_to(url) as channel:
        got = iter(lambda: channel.basic_get("celery", auto_ack=True), (None, None, None))
        return [(body, properties.headers) for _, properties, body in got]


def stored_bodies(url):
    with channel_to(url) as channel:
        channel.basic_publish("", STREAM, b"", pika.BasicProperties(message_id="end"))
        channel.basic_qos(prefetch_count=1000)
        records = channel.consume(STREAM, arguments={"x-stream-offset": "first"})
        return [
            r[2] for r in itertools.takewhile(lambda r: r[1].message_id != "end", records) if r[2]
        ]


@pytest.mark.parametrize(
    "policy",
    [
        {"expires": 1000},
        {"message-ttl": 1, "dead-letter-exchange": "elsewhere"},
        {"max-length": 1, "overflow": "reject-publish"},
        {"delivery-limit": 1},
        {"max-length-bytes": 1, "max-age": "1s"},
    ],
    ids=lambda policy: next(iter(policy)),
)
def test_no_policy_deletes_a_message(policy, operator, amqp_url, vhost, quick_compaction):
    vhost.set_policy(".*", policy)
    ids = [str(number) for number in range(5)]
    for each in ids:
        operator.add(each, body=bytes(2**19))
    if "expires" in policy:
        add_as_version_1(amqp_url, {"id": "expires meanwhile"})
        wait_until(lambda: OLD_QUEUE not in vhost.names("queues"))
    for _ in range(3):
        assert list(operator.review()) == ids
    operator.review(Decision.DROP, ["0"])
    assert list(operator.review()) == ids[1:]


def test_a_policy_that_does_delete_is_reported(operator, vhost, caplog):
    vhost.set_policy(".*", {"max-length-bytes": 1, "stream-max-segment-size-bytes": 1000})
    for number in range(5):
        operator.add(str(number), body=bytes(2000))
    wait_until(lambda: "0" not in operator.review())
    assert "Change the policy that gives it max-age or max-length-bytes" in caplog.text


def test_a_replay_is_the_original_whatever_its_size(operator, amqp_url):
    largest, long = bytes(2**24), HEADERS | {"long": "x" * 120_000}
    operator.add("a", body=largest)
    operator.add("b", body=b"", headers=long)
    operator.add("kept", body=largest)
    operator.add("kept too", body=largest)
    entries = operator.review(Decision.REPLAY, ["a", "b"])
    assert (entries["b"].original, entries["b"].message.headers) == (b"", long)
    assert replayed(amqp_url) == [(largest, HEADERS), (b"", long)]


def test_a_long_stream_is_read_to_its_end(operator):
    ids = [str(number) for number in range(1234)]
    operator.add(*ids)
    assert list(operator.review()) == ids
    assert operator.quarantine.count("celery") == len(ids)


def test_a_replay_that_fails_or_is_interrupted_loses_nothing(operator, amqp_url, vhost):
    operator.add("a", "b", "c")

    def decide(entry):
        if entry.label.id == "b":
            raise KeyboardInterrupt
        return Decision.REPLAY

    with pytest.raises(KeyboardInterrupt):
        operator.quarantine.review("celery", decide)
    assert (vhost.ready("celery"), list(operator.review())) == (1, ["b", "c"])
    with channel_to(amqp_url) as channel:
        channel.queue_delete("celery")
    with pytest.raises(SendRefused, match="no queue 'celery'"):
        operator.review(Decision.REPLAY)
    assert list(operator.review()) == ["b", "c"]


def test_two_operators_replay_each_message_once(operator, amqp_url, vhost):
    operator.add(*map(str, range(20)))
    both_have_read = threading.Barrier(2, timeout=TIMEOUT)

    def decide(entry):
        if entry.label.id == "0":
            both_have_read.wait()
        return Decision.REPLAY

    with closing(Operator(amqp_url)) as other, ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.quarantine.review("celery", decide), (operator, other)))
    assert (vhost.ready("celery"), operator.review()) == (20, {})


def test_a_drop_erases_the_message_while_others_add_and_list(
    operator, amqp_url, vhost, monkeypatch
):
    monkeypatch.setattr(store, "_LONGEST_WRITE", 1.5)
    operator.add("dropped", body=b"secret")
    operator.add("kept")
    confirmed = {"kept"}
    with closing(Operator(amqp_url)) as other, ThreadPoolExecutor() as pool:
        drop = pool.submit(other.review, Decision.DROP, ["dropped"])

        def keep_adding():
            while not drop.done():
                operator.add(name := str(len(confirmed)))
                confirmed.add(name)
                time.sleep(0.01)

        adding = pool.submit(keep_adding)
        while not drop.done():
            assert "kept" in operator.review()
        adding.result(), drop.result()
    assert operator.review().keys() == confirmed
    assert set(stored_bodies(amqp_url)) == {b"body"}
    assert SPARE not in vhost.names("queues")


@pytest.mark.parametrize("step", range(4))
def test_an_interrupted_compaction_is_finished_later(
    step, operator, amqp_url, vhost, quick_compaction, monkeypatch
):
    operator.add("dropped", body=b"secret")
    operator.add("kept", "replayed")
    move, steps = Editor._move, itertools.count()

    def interrupt(*_):
        if next(steps) == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Lock, "wait", interrupt)
        patch.setattr(Editor, "_move", lambda *args: interrupt(move(*args)))
        operator.review(Decision.DROP, ["dropped"])
    operator.add("new")
    assert operator.review(Decision.REPLAY, ["replayed"]).keys() == {"kept", "replayed", "new"}
    assert operator.review().keys() == {"kept", "new"}
    assert b"secret" not in stored_bodies(amqp_url)
    assert SPARE not in vhost.names("queues")


def test_a_worker_writes_again_after_a_late_confirm(operator, amqp_url, project, quick_compaction):
    app = project.app(amqp_url)
    app.send_task("unknown")
    with BlockingConsumer(app) as worker:
        worker.subscribe([app.router.queue("celery")], 1)
        worker.call(worker.consumer.quarantine, *worker.take(1), Label("a", "a reason", "", "w"))
    assert (len(stored_bodies(amqp_url)), list(operator.review())) == (2, ["a"])


def test_replays_free_their_space(operator, amqp_url, quick_compaction):
    operator.add("a", "b", body=bytes(2**20))
    operator.review(Decision.REPLAY)
    assert stored_bodies(amqp_url) == []


def test_version_1_is_moved_as_often_as_it_is_added_to(operator, amqp_url, vhost):
    add_as_version_1(amqp_url, {"id": "first", "time": "2019"})
    operator.add("new")
    assert operator.quarantine.count("celery") == 2
    assert (list(operator.review()), vhost.ready(OLD_QUEUE)) == (["first", "new"], 0)

    # As if the move had been interrupted before it could delete the original.
    add_as_version_1(amqp_url, {"id": "first", "time": "2019"})
    packed = b"\0\x3c" + bytes(10) + b"\x08\x00\x07"
    add_as_version_1(amqp_url, {"id": "packed", "content_header_size": "15"}, packed + b"rest")
    for _ in range(2):
        add_as_version_1(amqp_url, None, b"no label")
    assert operator.review()["packed"].message.priority == 7
    operator.review(Decision.REPLAY)
    assert replayed(amqp_url) == [
        (b"rest", {}),
        *[(body, HEADERS) for body in (b"no label", b"no label", b"old", b"body")],
    ]
    assert (operator.review(), vhost.ready(OLD_QUEUE)) == ({}, 0)


def test_a_record_with_a_bad_label_can_be_managed(operator, amqp_url, quick_compaction):
    operator.add("good")
    sizes = json.dumps({"content_header_size": "x", "content_header": 1})
    with channel_to(amqp_url) as channel:
        for headers in (None, *({"celery-wire-quarantine": text} for text in ("{", "[]", sizes))):
            channel.basic_publish("", STREAM, b"body", pika.BasicProperties(headers=headers))
    assert [each.original for each in operator.review(Decision.DROP).values()] == [b"body"] * 5
    assert operator.review() == {}


def test_an_alarm_stops_changes_but_not_listing(operator, amqp_url, rabbitmq_server):
    operator.add("new")
    add_as_version_1(amqp_url, {"id": "old"})
    with memory_alarm(rabbitmq_server):
        assert list(operator.review()) == ["old", "new"]
        assert operator.quarantine.count("celery") == 2
        with pytest.raises(BrokerBlocked):
            operator.review(Decision.DROP)
    assert list(operator.review()) == ["old", "new"]


def test_the_suite_reads_both_places(operator, amqp_url):
    operator.add("new")
    operator.add("long", headers=HEADERS | {"long": "x" * 50_000})
    add_as_version_1(amqp_url, {"id": "old"})
    with closing(RabbitWire(amqp_url, [])) as wire:
        found = []
        wait_until(lambda: found.extend(read_quarantine(wire, "celery")) or len(found) >= 3)
    originals = [(each.label["id"], each.original) for each in found]
    assert originals == [("old", b"old"), ("new", b"body"), ("long", b"body")]
    assert all(HEADERS.items() <= each.headers.items() for each in found)


def test_the_documented_permissions_are_enough(
    amqp_url, redis_url, vhost, project, quick_compaction
):
    source = """
        @app.task(name="new", bind=True)
        def new(self):
            if not self.request.retries:
                raise self.retry(countdown=0)
            return "retried"
    """
    app = project.app(amqp_url, redis_url)
    sent = [app.send_task(name) for name in ("new", "other")]
    vhost.permit_only(r"^celery-wire\.|^celery$|^celeryev|celery\.pidbox$")
    worker = project.worker(app)
    wait_until(lambda: len(listed(amqp_url)) == 2)
    assert worker.stop() == 0
    cli(amqp_url, "quarantine", "drop", sent[1].id)
    cli(amqp_url, "--result-backend", redis_url, "quarantine", "replay", "--all")
    assert listed(amqp_url) == []
    vhost.permit_only(".*")  # A retry goes through the default exchange, as under Celery.
    project.worker(project.app(amqp_url, redis_url, source))
    assert app.AsyncResult(sent[0].id).get(timeout=TIMEOUT) == "retried"
