import re

import pytest

from celery_wire import Exchange, Queue
from celery_wire.brokers.rabbitmq.parking_queues import parking_step
from celery_wire.client.task_options import backoff
from celery_wire.protocol.routing import Router, topic_pattern
from celery_wire.worker.main import node_name

LOGS = Queue("logs", Exchange("feed", "topic"), "log.#")
ROUTER = Router([LOGS], {"mail.*": {"queue": "mail"}, "mail.bulk": {"queue": "slow"}}, "celery")


@pytest.mark.parametrize(
    ("task", "options", "exchange", "key", "declared"),
    [
        ("add", {}, "", "celery", ["celery"]),
        ("mail.send", {}, "", "mail", ["mail"]),
        ("mail.bulk", {}, "", "slow", ["slow"]),
        ("mail.send", {"queue": "now"}, "", "now", ["now"]),
        ("mail.send", {"queue": None}, "", "mail", ["mail"]),
        ("mail.send", {"exchange": "feed", "routing_key": "log.a"}, "feed", "log.a", ["logs"]),
        ("add", {"queue": "logs", "routing_key": "log.b"}, "feed", "log.b", ["logs"]),
        ("add", {"exchange": "theirs", "routing_key": "k"}, "theirs", "k", []),
        ("add", {"exchange": "", "routing_key": "k"}, "", "k", ["k"]),
    ],
)
def test_a_call_beats_the_routes_which_beat_the_default(task, options, exchange, key, declared):
    route = ROUTER.route(ROUTER.options_for(task, options))
    assert (route.exchange, route.routing_key) == (exchange, key)
    assert [queue.name for queue in route.declare] == declared


@pytest.mark.parametrize(
    ("binding", "key", "matches"),
    [("a.*", "a.b", True), ("a.*", "a.b.c", False), ("a.#", "a.b.c", True), ("a+", "aa", False)],
)
def test_topic_patterns(binding, key, matches):
    assert bool(re.match(topic_pattern(binding), key)) is matches


@pytest.mark.parametrize(
    ("seconds", "step"), [(-1, 250), (0.1, 250), (0.8, 1000), (3.7, 1000), (1e9, 262_144_000)]
)
def test_a_parking_step_overshoots_by_a_quarter_second_at_most(seconds, step):
    assert parking_step(seconds) == step


def test_backoff_doubles_up_to_its_maximum():
    options = {"retry_backoff": 3, "retry_backoff_max": 20, "retry_jitter": False}
    assert [backoff(options, retries) for retries in (0, 1, 2, 3, 5000)] == [3, 6, 12, 20, 20]
    assert backoff({}, 1) is None


def test_jitter_spreads_retries_below_the_backoff():
    delays = {backoff({"retry_backoff": True}, 3) for _ in range(20)}
    assert len(delays) == 20
    assert all(0 <= delay <= 8 for delay in delays)


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("celery", "celery@a.b.c"),
        ("w1@%h", "w1@a.b.c"),
        ("%n@%d", "a@b.c"),
        ("w1", "celery@w1"),
        ("w1@", "w1@a.b.c"),
    ],
)
def test_node_names(template, name):
    assert node_name(template, "a.b.c") == name
