"""How a worker takes requests: replies, addressing, errors and shutdown."""

import struct
import time

from celery_conform.cases import checks, checks_command, variants
from celery_conform.drivers.broadcasts import NODE, REPLIES, REQUESTS, Subscription, is_error
from celery_conform.drivers.probe import returns
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire import RedisWire
from celery_conform.wire.messages import ABSENT, JSON, Message, json_message, new_id

PONG = {"ok": "pong"}


def assert_answers(node, **address):
    node.listens()
    assert node.answer_to(node.broadcast(node.request("ping", **address))) == PONG


def assert_ignores(node, **address):
    node.listens()
    ping = node.broadcast(node.request("ping", **address))
    node.broadcast(node.request("shutdown", **address))
    assert_goes_on(node)
    assert node.replies_to(ping) == []


def assert_goes_on(node):
    node.listens()
    node.catch_up()
    assert node.command("ping") == PONG


@checks("CTRL-021")
def test_declares_the_exchanges(harness):
    node = harness.node(namespace=harness.namespace())  # The suite has declared nothing in it.
    node.adapter.until(lambda: node.wire.has_exchange(REQUESTS), f"the exchange {REQUESTS}")
    node.wire.declare_standard(REQUESTS)
    assert_answers(node)


@checks("CTRL-001", "CTRL-002")
def test_answers_a_ping_once(node):
    node.listens()
    request = node.broadcast(node.request("ping"))
    node.answer_to(request)
    node.command("ping")
    [reply] = node.replies_to(request)
    assert (reply.content_type, reply.payload) == (JSON, {NODE: PONG})


@checks("CTRL-001")
def test_answers_beside_another_worker(harness):
    namespace, names = harness.namespace(), {NODE, "second@example.com"}
    node, _ = (harness.node(namespace=namespace, node_name=name) for name in names)

    def both_answer():
        pings.append(node.broadcast(node.request("ping")))
        node.wait_briefly()
        replies = map(node.replies_to, pings)
        return any({name for reply in each for name in reply.payload} == names for each in replies)

    pings = []
    node.adapter.until(both_answer, "both workers to answer the same ping")


@checks("CTRL-001", only="redis")
def test_ignores_the_requests_of_another_database(node):
    node.listens()
    ping = node.request("ping")
    node.wire.broadcast(REQUESTS, "", json_message(ping), elsewhere=True)
    assert_goes_on(node)
    assert node.replies_to(ping) == [], "no reply to a request for another database's workers"


@checks("CTRL-054")
def test_ignores_a_request_from_before_its_start(harness):
    node = harness.node(namespace=harness.namespace())
    node.listens()
    node.kill()
    ping = node.broadcast(node.request("ping"))
    node.broadcast(node.request("shutdown"))
    node.start_again()
    assert_goes_on(node)
    assert node.replies_to(ping) == [], "no reply to a ping from before the worker started"


@checks("CTRL-005")
def test_accepts_the_headers_that_celery_sends(node):
    node.listens()
    request, expires = node.request("ping"), time.time() + 60.5
    message = json_message(request, clock=2**31 + 1)
    if isinstance(node.wire, RedisWire):
        message.headers["expires"] = expires
    else:
        message.raw_headers = {"expires": b"d" + struct.pack(">d", expires)}
    node.wire.broadcast(REQUESTS, "", message)
    assert node.answer_to(request) == PONG


@checks("CTRL-002")
def test_replies_to_the_address_in_the_request(node):
    node.listens()
    address = {"exchange": "reply.elsewhere", "routing_key": new_id()}
    elsewhere = Subscription(node.wire.expect_replies(*address.values()))
    request = node.broadcast(node.request("ping", reply_to=address))
    [reply] = node.adapter.until(elsewhere.messages, "a reply at the other address")
    assert_valid("control-reply", reply.payload)
    assert reply.headers["ticket"] == request["ticket"]
    assert node.replies_to(request) == []


@checks("CTRL-003")
@variants(
    "address",
    {
        "alone": {"destination": [NODE]},
        "among-others": {"destination": ["other@example.com", NODE]},
        "empty": {"destination": []},
        "against-the-pattern": {"destination": [NODE], "pattern": "other@*", "matcher": "glob"},
    },
)
def test_answers_its_destination(node, address):
    assert_answers(node, **address)


@checks("CTRL-003")
@variants(
    "address",
    {
        "other": {"destination": ["other@example.com"]},
        "part-of-the-name": {"destination": [NODE[:-1], NODE + "x"]},
        "against-the-pattern": {"destination": ["other"], "pattern": "*", "matcher": "glob"},
    },
)
def test_ignores_another_destination(node, address):
    assert_ignores(node, **address)


@checks("CTRL-004")
@variants(
    "patterns",
    {
        "glob": ("glob", "c?n[ef]orm@*", "conform"),
        "pcre": ("pcre", r"(other|con\w+)@", r"example\.com"),
    },
)
def test_matches_a_pattern(node, patterns):
    matcher, matching, other = patterns
    assert_answers(node, matcher=matcher, pattern=matching)
    assert_ignores(node, matcher=matcher, pattern=other)


@checks("CTRL-005")
@variants(
    "fields",
    {
        "absent": dict.fromkeys(["arguments", "destination", "pattern", "matcher"], ABSENT),
        "null": {"arguments": None},
        "unknown-key": {"x-unknown": [1]},
    },
)
def test_accepts_a_request_without_headers(node, fields):
    node.listens()
    request = {k: v for k, v in (node.request("ping") | fields).items() if v is not ABSENT}
    node.wire.broadcast(REQUESTS, "", json_message(request))
    assert node.answer_to(request) == PONG


@checks("CTRL-005")
@variants("reply_to", {"absent": ABSENT, "null": None})
def test_does_not_reply_unasked(node, reply_to):
    node.listens()
    request = node.broadcast(node.request("ping", reply_to=reply_to))
    assert_goes_on(node)
    assert node.replies_to(request) == []


@checks("CTRL-006")
@variants("method", {"unknown-command": "conform_unknown", "missing-argument": "revoke"})
def test_answers_with_an_error(node, method):
    assert is_error(node.try_command(method))
    assert_goes_on(node)


@checks("CTRL-007")
def test_goes_on_when_nobody_listens(node):
    node.listens()
    node.broadcast(node.request("ping", reply_to={"exchange": REPLIES, "routing_key": new_id()}))
    assert_goes_on(node)


@checks("CTRL-008")
def test_answers_while_busy(node):
    task = node.hold()
    assert node.command("ping") == PONG
    assert not task.runs().hung_up


@checks_command("CTRL-010")
@variants(
    "malformed",
    {
        "not-json": b"{not json",
        "not-utf-8": b"\xff\xfe",
        "not-an-object": b"[1, 2]",
        "no-method": b"{}",
        "method": {"method": ["ping"]},
        "arguments": {"arguments": "text"},
        "destination": {"destination": 7},
        "pattern": {"pattern": "(", "matcher": "pcre"},
        "matcher": {"pattern": "*", "matcher": "unknown"},
        "reply-to": {"reply_to": "text"},
        "ticket": {"ticket": {"a": [1]}},
    },
)
def test_survives_a_malformed_request(node, malformed):
    node.listens()
    if isinstance(malformed, bytes):
        node.wire.broadcast(REQUESTS, "", Message(malformed))
    else:
        node.broadcast(node.request("ping") | malformed)
    assert_goes_on(node)


@checks("CTRL-009", "CTRL-005")
def test_shuts_down_after_its_running_task(node):
    node.listens()
    running = node.hold().runs()
    node.broadcast({"method": "shutdown"})
    node.wait_briefly()
    assert not running.hung_up
    running.answer(returns(None))
    node.exits()


@checks_command("CTRL-010", only="redis")
def test_survives_a_request_without_an_envelope(harness):
    node = harness.node(peers=True)
    node.listens()
    node.wire.client.publish(node.wire.channel(REQUESTS), b"{not json")
    assert_goes_on(node)


@checks_command("CTRL-011")
def test_survives_an_election(harness):
    node = harness.node(peers=True)
    node.try_command("election", id=new_id(), topic="conform", action=None)
    node.wait_briefly()
    assert_goes_on(node)
