"""Revoking and terminating tasks, by id and by stamp, and passing revokes on with `hello`."""

import threading
import time
from contextlib import contextmanager

from celery_conform.cases import checks_command, variants
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.broadcasts import NODE, REQUESTS, send_reply
from celery_conform.drivers.probe import retries, returns
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import from_now, new_id, task_message

PEER = "peer@example.com"
# The monotonic clock of a machine that started a day after this one. With a fixed number, the
# verdict on a worker that takes it for its own clock would depend on this machine's uptime.
PEERS_CLOCK = time.monotonic() - 86400
FORMS_OF_REVOKED = {"array": lambda id: [id], "object": lambda id: {id: [PEERS_CLOCK, id]}}


def stamped(**stamps):
    return {"stamped_headers": list(stamps), "stamps": stamps}


def assert_still_runs(node, task):
    node.wait_briefly()
    assert not task.runs().hung_up


def assert_terminates(node, command, **arguments):
    task = node.hold()
    node.command(command, task_id=task.id, **arguments)
    node.stops(task.runs())
    task.runs_no_more_than(1)


@checks_command("CTRL-032")
def test_discards_revoked_tasks_that_arrive_later(node):
    tasks = [node.prepare() for _ in range(3)]
    node.command("revoke", task_id=tasks[0].id)
    node.command("revoke", task_id=[tasks[1].id, tasks[2].id])
    for task in tasks:
        task.send().never_runs()


@checks_command("CTRL-032")
def test_discards_a_reserved_task(node):
    running, revoked, other = node.hold(), node.send(), node.send()
    node.wait_briefly()
    node.command("revoke", task_id=revoked.id)
    running.runs().answer(returns(None))
    other.runs()
    revoked.never_runs()


@checks_command("CTRL-032", needs=["eta"])
def test_discards_a_task_that_waits_for_its_eta(node):
    revoked = node.prepare(eta=from_now(0.7).isoformat())
    running = node.hold()  # So that a slow machine cannot start it before the revoke.
    revoked.send()
    other = node.send(eta=from_now(0.8).isoformat())
    node.command("revoke", task_id=revoked.id)
    running.runs().answer(returns(None))
    other.runs()
    revoked.never_runs()


@checks_command("CTRL-032")
def test_discards_every_copy_of_a_revoked_task(node):
    task = node.prepare()
    node.command("revoke", task_id=task.id)
    task.send()
    task.message.properties["delivery_tag"] = new_id()
    task.send().never_runs()


@checks_command("CTRL-032")
def test_settles_a_revoked_task(node):
    task = node.prepare()
    node.command("revoke", task_id=task.id)
    node.has_settled(task.send())


@checks_command("CTRL-032", needs=["retry"])
def test_discards_the_retry_of_a_revoked_task(node):
    task = node.hold()
    node.command("revoke", task_id=task.id)
    task.runs().answer(retries())
    node.catch_up()
    node.catch_up()
    task.runs_no_more_than(1)


@checks_command("CTRL-035")
def test_sends_no_signal_unless_asked_to_terminate(node):
    task = node.hold()
    node.command("revoke", task_id=task.id, terminate=False, signal="SIGTERM")  # As Celery asks.
    assert_still_runs(node, task)


@checks_command("CTRL-035")
def test_lets_a_running_task_go_on(node):
    task = node.hold()
    node.command("revoke", task_id=task.id)
    assert_still_runs(node, task)


@checks_command("CTRL-036")
def test_lists_revoked_ids(node):
    ids = [new_id(), new_id()]
    before = node.command("revoked")
    node.command("revoke", task_id=ids)
    assert set(node.command("revoked")) == {*before, *ids}


@checks_command("CTRL-037")
def test_goes_on_after_terminating_its_only_task(node):
    assert_terminates(node, "revoke", terminate=True)


@checks_command("CTRL-038")
def test_spares_the_next_task_in_the_process(node):
    ended = node.send()
    ended.runs()
    following = node.hold()
    node.command("revoke", task_id=ended.id, terminate=True, signal="SIGKILL")
    assert_still_runs(node, following)


@checks_command("CTRL-039")
def test_discards_tasks_by_stamp(node):
    one, two, three, other = (new_id() for _ in range(4))
    node.command("revoke_by_stamped_headers", headers={"batch": one, "owner": [two, three]})
    for stamps in ({"batch": one}, {"owner": three}, {"batch": [other, one]}):
        node.send(**stamped(**stamps)).never_runs()
    for stamps in ({"batch": other}, {"batch": two}, {"unrelated": one}):
        node.send(**stamped(**stamps)).runs()


@checks_command("CTRL-041")
def test_answers_hello_with_its_revoked_ids(node):
    id = new_id()
    node.command("revoke", task_id=id)
    revoked = node.command("hello", from_node=PEER)["revoked"]
    assert isinstance(revoked, list)
    assert id in revoked


@checks_command("CTRL-042")
@variants("form", FORMS_OF_REVOKED)
def test_learns_revokes_from_hello(node, form):
    task = node.prepare()
    node.command("hello", from_node=PEER, revoked=form(task.id))
    task.send().never_runs()


@checks_command("CTRL-037")
@variants("signal", {"name": "KILL", "number": 9})
def test_takes_the_command_terminate(wide_node, signal):
    assert_terminates(wide_node, "terminate", signal=signal)


@checks_command("CTRL-038")
def test_spares_a_task_beside_the_terminated_one(wide_node):
    spared, named = wide_node.hold(), wide_node.hold()
    wide_node.command("revoke", task_id=named.id, terminate=True, signal="SIGKILL")
    wide_node.stops(named.runs())
    assert_still_runs(wide_node, spared)


@checks_command("CTRL-055")
def test_discards_a_terminated_task_that_has_not_started(node):
    tasks = [node.prepare(), node.prepare()]
    node.command("revoke", task_id=tasks[0].id, terminate=True)
    node.command("terminate", task_id=tasks[1].id, signal="SIGTERM")
    for task in tasks:
        task.send().never_runs()


@checks_command("CTRL-056", needs=["late-ack"])
def test_settles_a_terminated_task(harness):
    node = harness.node(namespace=harness.namespace(), acks_late=True, concurrency=2)
    task = node.hold()
    node.command("revoke", task_id=task.id, terminate=True, signal="SIGKILL")
    node.stops(task.runs())
    node.has_settled(task)


@checks_command("CTRL-040")
def test_terminates_tasks_by_stamp(wide_node):
    stamp = new_id()
    spared = wide_node.hold(**stamped(batch=new_id()))
    matching = wide_node.hold(**stamped(batch=stamp))
    wide_node.command("revoke_by_stamped_headers", headers={"batch": stamp}, terminate=True)
    wide_node.stops(matching.runs())
    assert_still_runs(wide_node, spared)


@checks_command("CTRL-033", needs=["results"])
def test_stores_revoked_for_a_discarded_task(storing_node):
    task = storing_node.prepare()
    storing_node.command("revoke", task_id=task.id)
    record = task.send().result()
    assert_valid("result", record)
    assert record["status"] == "REVOKED"


@checks_command("CTRL-033", needs=["results", "terminate"])
def test_stores_revoked_for_a_terminated_task(storing_node):
    task = storing_node.hold()
    storing_node.command("revoke", task_id=task.id, terminate=True, signal="SIGKILL")
    task.result()
    storing_node.catch_up()
    assert task.result()["status"] == "REVOKED"


@checks_command("CTRL-034", needs=["redis-results"])
def test_stores_revoked_for_a_task_it_has_not_seen(storing_node):
    task = storing_node.prepare()
    storing_node.command("revoke", task_id=task.id)
    assert task.result()["status"] == "REVOKED"


@checks_command("CTRL-035", needs=["results"])
def test_keeps_the_outcomes_of_tasks_revoked_too_late(storing_node):
    finished = storing_node.send()
    finished.result()
    running = storing_node.hold()
    storing_node.command("revoke", task_id=[finished.id, running.id])
    running.runs().answer(returns(running.value))
    storing_node.catch_up()
    for task in (finished, running):
        record = task.result()
        assert (record["status"], record["result"]) == ("SUCCESS", task.value)


@contextmanager
def peers_that_know(wire, revoked_by_peer):
    """Simulates workers in a thread with its own connection. Gives the requests they received."""
    # Each has its own subscription, since a worker can ask the broker how many there are.
    polls = {peer: wire.subscribe(REQUESTS, "") for peer in revoked_by_peer}
    received, done = [], threading.Event()

    def answer():
        while not done.wait(0.01):
            for peer, poll in polls.items():
                if (message := poll()) is None:
                    continue
                received.append(request := message.payload)
                if request.get("reply_to"):
                    hello = {"revoked": revoked_by_peer[peer], "clock": 5}
                    value = hello if request["method"] == "hello" else {"ok": "pong"}
                    send_reply(wire, request, peer, value)

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield received
    finally:
        done.set()
        thread.join()


@checks_command("CTRL-043")
def test_learns_revokes_as_it_starts(harness):
    namespace = harness.namespace()
    ids = {f"{name}@example.com": (new_id(), form) for name, form in FORMS_OF_REVOKED.items()}
    script = harness.run.probe.script(returns(None))
    for id, _ in ids.values():
        namespace.wire.publish(
            namespace.settings["queue"], task_message(PROBE_TASK, id, [script.token], {})
        )
    known = {peer: form(id) for peer, (id, form) in ids.items()}
    with peers_that_know(harness.second_wire(namespace), known) as received:
        node = harness.node(namespace=namespace, peers=True)
    hellos = [request for request in received if request["method"] == "hello"]
    assert hellos
    assert_valid("control-request", hellos[0])
    assert_valid("control-hello-arguments", hellos[0]["arguments"])
    assert hellos[0]["arguments"]["from_node"] == NODE
    node.catch_up()
    assert script.calls == []
