"""What a worker sends after a task: callbacks, steps, groups and replacements."""

from celery_conform.cases import checks, variants
from celery_conform.drivers.probe import HOLD, raises, replaces, retries, returns, sends
from celery_conform.drivers.workflows import (
    NEXT_TASK,
    composite,
    embedded,
    id_of,
    ids_in,
    place_of,
)
from celery_conform.wire.messages import ABSENT, new_id


@checks("FLOW-002", "FLOW-003")
@variants("immutable", {"partial": False, "immutable": True})
def test_sends_a_signature(flow, immutable):
    signature = flow.signature(3, immutable=immutable, reply_to=new_id()) | {"kwargs": {"k": 4}}
    flow.send(sends(signature, 1, [2]))
    message = flow.next()
    assert message.arguments == ([3] if immutable else [1, [2], 3], {"k": 4})
    assert (message.headers["task"], message.headers["id"]) == (NEXT_TASK, id_of(signature))
    assert message.properties["reply_to"] == signature["options"]["reply_to"]


@checks("FLOW-004")
def test_accepts_a_sparse_signature_with_unknown_keys(flow):
    signature = flow.signature(2, novel_option=1) | {"novel_key": 1}
    del signature["subtask_type"], signature["immutable"]
    flow.send(sends(signature, 1))
    assert flow.next().arguments == ([1, 2], {})


@checks("FLOW-006")
def test_sends_callbacks_after_success(flow):
    callbacks = [flow.signature("a", immutable=True), flow.signature("b")]
    flow.send(returns([1, 2]), callbacks=callbacks, errbacks=[flow.signature("errback")])
    assert [each.arguments[0] for each in flow.sent(2)] == [["a"], [[1, 2], "b"]]


@checks("FLOW-007")
def test_sends_errbacks_after_failure(flow):
    errbacks = [flow.signature("a"), flow.signature("b")]
    task = flow.send(raises("no"), callbacks=[flow.signature("callback")], errbacks=errbacks)
    assert [each.arguments[0] for each in flow.sent(2)] == [[task.id, "a"], [task.id, "b"]]


@checks("FLOW-006", "FLOW-007", needs=["protocol-1"])
def test_sends_the_links_of_a_protocol_1_task(flow):
    links = {"callbacks": [flow.signature("callback")], "errbacks": [flow.signature("errback")]}
    flow.worker.send(returns(1), protocol=1, **links)
    assert flow.next().arguments[0] == [1, "callback"]
    task = flow.worker.send(raises("no"), protocol=1, **links)
    assert flow.next().arguments[0] == [task.id, "errback"]


@checks("FLOW-007")
def test_gives_an_immutable_errback_no_id(flow):
    flow.send(raises("no"), errbacks=[flow.signature("own", immutable=True)])
    assert flow.next().arguments[0] == ["own"], "only the errback's own arguments"


@checks("FLOW-066", needs=["retry"])
def test_sends_no_callback_or_errback_for_a_retried_attempt(flow):
    links = {"callbacks": [flow.signature("callback")], "errbacks": [flow.signature("errback")]}
    flow.send(retries(), returns("again"), **links).runs(2)
    assert flow.next().arguments[0] == ["again", "callback"], "the callback of the last attempt"


@checks("FLOW-007", needs=["retry"])
def test_sends_errbacks_when_the_retries_run_out(flow):
    task = flow.send(retries(), retries=3, errbacks=[flow.signature()])
    assert flow.next().arguments[0] == [task.id], "the errback, with the task's id"


@checks("FLOW-008")
@variants("form", {"array": lambda signature: [signature], "single": lambda signature: signature})
def test_passes_on_the_links_of_a_callback(flow, form):
    callback, errback = flow.signature(), flow.signature()
    flow.send(callbacks=[flow.signature(link=form(callback), link_error=form(errback))])
    message = flow.next()
    assert ids_in(message, "callbacks") == [id_of(callback)]
    assert ids_in(message, "errbacks") == [id_of(errback)]


@checks("FLOW-011")
@variants("remaining", {"last": 0, "more": 2})
def test_sends_the_next_step(flow, remaining):
    later, step = [flow.signature() for _ in range(remaining)], flow.signature("own")
    task = flow.send(chain=[*later, step])
    message = flow.next()
    assert (message.headers["id"], message.arguments[0]) == (id_of(step), [task.value, "own"])
    assert ids_in(message, "chain") == [id_of(each) for each in later]


@checks("FLOW-011")
def test_gives_the_next_step_any_value_as_one_argument(flow):
    for value in (None, 0, "", [], [1, 2], {"k": 1}):
        flow.send(returns(value), chain=[flow.signature("own") | {"kwargs": {"k": 2}}])
        assert flow.next().arguments == ([value, "own"], {"k": 2}), f"{value} as the first argument"


@checks("FLOW-011")
def test_gives_an_immutable_step_no_value(flow):
    flow.send(chain=[flow.signature("own", immutable=True)])
    assert flow.next().arguments[0] == ["own"], "only the step's own arguments"


@checks("FLOW-011", needs=["callbacks"])
def test_sends_both_callbacks_and_the_next_step(flow):
    flow.send(returns(1), callbacks=[flow.signature("callback")], chain=[flow.signature("step")])
    found = [message.arguments[0] for message in flow.sent(2)]
    assert found == [[1, "callback"], [1, "step"]], "the task's value for the callback and the step"


@checks("FLOW-012", needs=["callbacks"])
def test_starts_a_composite_chain(flow):
    steps = [flow.signature(number) for number in range(3)]
    task = flow.send(callbacks=[composite("chain", tasks=steps)])
    message = flow.next()
    assert message.arguments[0] == [task.value, 0]
    assert [step["args"] for step in embedded(message, "chain")] == [[2], [1]]


@checks("FLOW-013")
def test_stops_a_chain_at_a_failure(flow):
    flow.send(raises("no"), chain=[flow.signature(), flow.signature()]).runs()
    assert flow.sent(0) == []


@checks("FLOW-016", needs=["chains"])
def test_starts_a_composite_group(flow):
    id, members = new_id(), [flow.signature(number) for number in range(3)]
    task = flow.send(chain=[composite("group", {"task_id": id}, tasks=members)])
    for index, message in enumerate(flow.sent(3)):
        assert message.arguments[0] == [task.value, index]
        assert (message.headers["id"], place_of(message)) == (id_of(members[index]), (id, index))


@checks("FLOW-017", needs=["chains"])
def test_sends_a_step_as_a_member(flow):
    id = new_id()
    flow.send(chain=[flow.signature(group_id=id, group_index=2)])
    assert place_of(flow.next()) == (id, 2)


@checks("FLOW-018")
def test_runs_a_member_after_another_has_failed(worker):
    id = new_id()
    worker.send(raises("no"), group=id, group_index=0).runs()
    worker.send(group=id, group_index=1).runs()


@checks("FLOW-037")
def test_sends_a_replacement_under_the_same_id(flow):
    replacement = flow.signature("own")
    del replacement["options"]["task_id"]
    task = flow.send(replaces(replacement))
    message = flow.next()
    assert (message.headers["id"], message.arguments[0]) == (task.id, ["own"])


@checks("FLOW-037", needs=["chains"])
def test_gives_its_id_to_the_last_step_of_a_replacement(flow):
    steps = [flow.signature("first"), flow.signature("last")]
    for step in steps:
        del step["options"]["task_id"]
    task = flow.send(replaces(composite("chain", tasks=steps)))
    message = flow.next()
    assert message.arguments[0] == ["first"], "the first step, with only its own arguments"
    assert message.headers["id"] != task.id, "a new id for the first step"
    assert ids_in(message, "chain") == [task.id], "the replaced task's id for the last step"


@checks("FLOW-040")
def test_counts_replacements(flow):
    flow.send(replaces(flow.signature()), replaced_task_nesting=2)
    assert flow.next().headers["replaced_task_nesting"] == 3


@checks("FLOW-043", needs=["chains"])
def test_stamps_the_next_step(flow):
    stamps = {"tenant": "acme", "batches": ["a", "b"]}
    flow.send(chain=[flow.signature(stamped_headers=list(stamps), **stamps)])
    headers = flow.next().headers
    assert (set(headers["stamped_headers"]), headers["stamps"]) == (set(stamps), stamps)


@checks("FLOW-044")
@variants("root", {"with-root": "the-root", "without-root": ABSENT})
def test_names_the_parent_and_root_of_what_a_task_sends(flow, root):
    task = flow.send(sends(flow.signature()), root_id=root)
    headers = flow.next().headers
    assert headers["parent_id"] == task.id
    assert headers["root_id"] == (task.id if root is ABSENT else root)


@checks("FLOW-044", needs=["callbacks", "chains"])
def test_names_the_parent_and_root_of_what_follows(flow):
    for key, answer in [("callbacks", returns(1)), ("chain", returns(1)), ("errbacks", raises(""))]:
        task = flow.send(answer, root_id="the-root", **{key: [flow.signature()]})
        headers = flow.next().headers
        assert (headers["parent_id"], headers["root_id"]) == (task.id, "the-root"), key


@checks("FLOW-007", needs=["time-limits"])
def test_sends_errbacks_at_the_hard_limit(flow):
    task = flow.send(HOLD, timelimit=[0.5, None], errbacks=[flow.signature()])
    errback = flow.worker.take(flow.queue)  # Celery sends it twice.
    assert errback.arguments[0] == [task.id], "the errback, with the task's id"
