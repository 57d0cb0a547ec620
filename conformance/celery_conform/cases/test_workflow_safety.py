"""The safety profile: every workflow ends."""

from celery_conform.cases import checks, checks_command
from celery_conform.drivers.probe import DIE, HOLD, returns
from celery_conform.drivers.workflows import Flow
from celery_conform.wire import RedisWire
from celery_conform.wire.messages import from_now, result_record

FORMS = ["redis-results", "chains", "chords"]


def final_state(flow, task, step):
    """The state that is stored for a step that the ended task does not send."""
    task.result()
    flow.worker.send().result()
    flow.sent(0)
    return flow.outcome(step)["status"]


def revoked_and_expired(flow, make_fields):
    """Sends one task of each kind, and yields it."""
    revoked = flow.prepare(**make_fields())
    flow.worker.command("revoke", task_id=revoked.id)
    yield revoked.send()
    yield flow.send(expires=from_now(-60).isoformat(), **make_fields())


@checks("FLOW-049", needs=["redis-results", "chords"])
def test_counts_a_member_once(storing_flow):
    flow, chord = storing_flow, storing_flow.chord(2)
    first = flow.send(returns("first"), **chord.member(0))
    chord.part(0)
    flow.send(returns("second"), task_id=first.id, **chord.member(0))
    assert flow.sent(0) == []
    flow.send(returns("other"), **chord.member(1))
    assert flow.next().arguments[0] == [["first", "other"], "own"]


@checks("FLOW-046", needs=[*FORMS, "eta"])
def test_fails_the_workflow_of_a_task_that_cannot_run(storing_flow):
    flow = storing_flow
    for answer, fields in [(HOLD, {"name": "conform.unknown"}), (HOLD, {"eta": "soon"}), (DIE, {})]:
        step, chord = flow.signature(), flow.chord(1)
        task = flow.send(answer, chain=[step], **fields)
        assert final_state(flow, task, step) == "FAILURE", fields
        flow.send(answer, **chord.member(0), **fields)
        chord.fails()


@checks_command("FLOW-047", needs=["redis-results", "chords", "revoke", "expires"])
def test_joins_for_a_revoked_or_expired_member(storing_node):
    flow = Flow(storing_node)
    chord = flow.chord(3)
    places = iter(range(2))
    for index, task in enumerate(revoked_and_expired(flow, lambda: chord.member(next(places)))):
        assert chord.part(index)[1:3] == [task.id, "REVOKED"], (
            f"the chord's entry to have the id {task.id} and the state REVOKED"
        )
    flow.send(**chord.member(2))
    chord.fails()


@checks_command("FLOW-048", needs=["results", "chains", "revoke", "expires"])
def test_revokes_the_later_steps(storing_node):
    flow = Flow(storing_node)
    for task in revoked_and_expired(flow, lambda: {"chain": [flow.signature(), flow.signature()]}):
        for step in task.message.payload[2]["chain"]:
            assert final_state(flow, task, step) == "REVOKED"


@checks("FLOW-050", needs=[*FORMS, "callbacks"])
def test_moves_on_from_a_redelivered_success(storing_flow):
    flow, worker, chord = storing_flow, storing_flow.worker, storing_flow.chord(1)
    following = {"callbacks": [flow.signature("callback")], "chain": [flow.signature("step")]}
    tasks = [flow.prepare(**following), flow.prepare(**chord.member(0))]
    for task in tasks:
        worker.results.write(task.id, result_record(task.id, "SUCCESS", "stored"))
    if isinstance(worker.wire, RedisWire):
        info = {"exchange": "", "routing_key": worker.queue, "redelivered": True}
        for task in tasks:
            task.message.headers["redelivered"] = True
            task.message.properties["delivery_info"] = info
            task.send()
    else:  # Only RabbitMQ itself can mark a message as redelivered.
        worker.kill()
        for task in tasks:
            task.send()
        worker.adapter.until(
            lambda: worker.wire.waiting(worker.queue) >= len(tasks),
            "the messages to be queued",
            outlives_adapter=True,
        )
        worker.wire.redeliver(worker.queue)
        worker.start_again()
    expected = [["stored", "callback"], ["stored", "step"], [["stored"], "own"]]
    assert [message.arguments[0] for message in flow.sent(3)] == expected
