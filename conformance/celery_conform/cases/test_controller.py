"""A controller's requests, and what it makes of the replies."""

from contextlib import closing

from celery_conform.cases import checks, variants
from celery_conform.drivers.broadcasts import REPLIES, REQUESTS
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import JSON, new_id
from celery_conform.wire.redis_monitor import CommandLog

ONE, TWO = "one@example.com", "two@example.com"
PONG = {"ok": "pong"}
SHORT_SECONDS = 0.3


def ping_one(controller):
    request = controller.start("ping", limit=1)
    controller.answer(request, ONE, PONG)
    assert controller.finish() == [{ONE: PONG}]
    return request


@checks("CTRL-012")
@variants(
    "call",
    {
        "ping": ("ping", {}),
        "revoke": ("revoke", {"task_id": ["a", "é"], "terminate": True, "signal": "SIGKILL"}),
        "rate_limit": ("rate_limit", {"task_name": "proj.add", "rate_limit": "10/m"}),
    },
)
def test_sends_a_command(controller, call):
    command, arguments = call
    request = controller.start(command, arguments, reply=False)
    controller.finish()
    sent = request.get("arguments") or {}
    assert controller.requests.messages()[0].content_type == JSON
    assert (request["method"], sent) == (command, arguments)
    assert_valid(f"control-{command}-arguments", sent)


@checks("CTRL-013")
@variants(
    "address",
    {
        "everyone": {},
        "one": {"destination": [ONE]},
        "two": {"destination": [ONE, TWO]},
        "glob": {"pattern": "one@*", "matcher": "glob"},
        "pcre": {"pattern": "(one|two)@", "matcher": "pcre"},
    },
)
def test_addresses_workers(controller, address):
    request = controller.start("ping", reply=False, **address)
    controller.finish()
    keys = ("destination", "pattern", "matcher")
    assert {key: request[key] for key in keys if request.get(key)} == address, (
        f"the request to be addressed with {address}"
    )


@checks("CTRL-014")
def test_uses_a_new_ticket_for_each_request(controller):
    assert len({ping_one(controller)["ticket"] for _ in range(3)}) == 3


@checks("CTRL-014", only="redis")
def test_binds_before_it_publishes(controller):
    wire = controller.wire
    bound_before = [key for key, *_ in wire.bindings(REPLIES)]
    with closing(CommandLog(wire.client)) as watch:
        request = ping_one(controller)
        commands = watch.commands(f"_kombu.binding.{REPLIES}", wire.channel(REQUESTS))
    verbs = [verb for verb, *_ in commands if verb in (b"SADD", b"PUBLISH")]
    # A binding from an earlier request may still exist.
    assert verbs[0] == b"SADD" or request["reply_to"]["routing_key"] in bound_before, (
        "the reply queue to be bound before the request is published"
    )


@checks("CTRL-015")
def test_gives_every_reply(controller):
    values = {ONE: [{"a": "é"}], TWO: {"error": "it broke"}, "three@example.com": None}
    request = controller.start("conform_custom", limit=len(values))
    for node, value in values.items():
        controller.answer(request, node, value)
    replies = controller.finish()
    assert len(replies) == len(values)
    assert {node: value for reply in replies for node, value in reply.items()} == values, (
        f"the library to return these replies, by node name: {values}"
    )


def replies_by_the_timeout(controller, answer, **address):
    """On a slow machine the suite can answer too late. The next request then waits longer."""
    for timeout in (1.5, 4, 10):
        answer(controller.start("ping", timeout=timeout, **address))
        if replies := controller.finish():
            break
    return replies


@checks("CTRL-016")
def test_leaves_out_a_reply_with_another_ticket(controller):
    def answer(request):
        controller.answer(request | {"ticket": new_id()}, TWO, PONG)
        controller.answer(request, ONE, PONG)

    replies = replies_by_the_timeout(controller, answer)
    assert replies == [{ONE: PONG}], "only the reply that has the request's ticket"


@checks("CTRL-017")
def test_stops_waiting_when_nobody_answers(controller):
    controller.start("ping", timeout=SHORT_SECONDS)
    assert controller.finish() == []


@checks("CTRL-017")
def test_stops_waiting_for_a_silent_destination(controller):
    def answer(request):
        controller.answer(request, ONE, PONG)

    replies = replies_by_the_timeout(controller, answer, destination=[ONE, TWO])
    assert replies == [{ONE: PONG}], "the reply of the one worker that answered"


@checks("CTRL-018")
def test_returns_once_every_destination_has_replied(controller):
    request = controller.start("ping", destination=[ONE, TWO], timeout=3600)
    for node in (ONE, TWO):
        controller.answer(request, node, PONG)
    assert controller.finish() == [{ONE: PONG}, {TWO: PONG}]


@checks("CTRL-019")
def test_leaves_no_binding_behind(controller):
    address = ping_one(controller)["reply_to"]
    controller.adapter.close_input()
    controller.adapter.until(lambda: controller.adapter.exit_status is not None, "it to exit")
    controller.adapter.until(
        lambda: not controller.wire.is_bound(address["exchange"], address["routing_key"]),
        "the binding of its reply queue to go",
        outlives_adapter=True,
    )


@checks("CTRL-057")
def test_has_a_reply_queue_of_its_own(harness):
    namespace = harness.namespace()
    first, second = (harness.controller(namespace=namespace) for _ in range(2))
    requests = [each.start("ping", limit=1) for each in (first, second)]
    assert requests[0]["reply_to"] != requests[1]["reply_to"], "two addresses for two controllers"
    for controller, request in zip((first, second), requests, strict=True):
        controller.answer(request, ONE, PONG)
        assert controller.finish() == [{ONE: PONG}], "each controller to get its own reply"


@checks("CTRL-058")
def test_leaves_the_binding_of_another_controller(controller):
    controller.wire.expect_replies(REPLIES, key := new_id())
    ping_one(controller)
    # A library can remove its binding as late as when it ends.
    controller.adapter.close_input()
    controller.adapter.until(lambda: controller.adapter.exit_status is not None, "it to exit")
    assert controller.wire.is_bound(REPLIES, key), "the other controller's binding to remain"


@checks("CTRL-020")
def test_leaves_no_key_for_good_when_killed(harness):
    controller = harness.controller(namespace=harness.namespace())
    request = controller.start("ping")
    controller.adapter.kill()
    controller.answer(request, ONE, PONG)
    wire = controller.wire
    assert [key for key in wire.key_types() if wire.client.ttl(key) == -1] == []


@checks("CTRL-022")
def test_declares_the_exchanges(harness):
    controller = harness.controller(namespace=harness.namespace())
    controller.adapter.request(
        "broadcast", command="ping", arguments={}, reply=True, timeout=SHORT_SECONDS
    )
    assert controller.finish() == []
    for exchange in (REQUESTS, REPLIES):
        assert controller.wire.has_exchange(exchange)
        controller.wire.declare_standard(exchange)
