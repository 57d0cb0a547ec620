"""Workflows as a user writes them, on one worker that all these tests share."""

import json
from contextlib import closing
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import celery_wire
from celery_wire import chain, chord, group
from celery_wire.errors import (
    ChordError,
    ConfigurationError,
    InvalidTaskError,
    NotRegistered,
    SendRefused,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Send
from celery_wire.protocol.workflows.chords import ChordSize
from tests.support.project import Project
from tests.support.tasks import OutOfStock
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workflows import build, shapes

SOURCE = """
    import os, signal

    @app.task(name="wrap")
    def wrap(*args, **kwargs):
        return [*args, *kwargs.values()]

    @app.task(name="become", bind=True)
    def become(self, *args):
        raise self.replace(app.signature(args[-1], args[:-1]))

    @app.task(name="note")
    def note(value, token):
        journal.record(token, value=value)

    @app.task(name="note_failure")
    def note_failure(request, exc, traceback, token):
        journal.record(token, id=request.id, error=type(exc).__name__, traceback=traceback)

    @app.task(name="stamps", bind=True)
    def stamps(self, *_):
        return self.request.stamps

    @app.task(name="progress", bind=True)
    def progress(self, token):
        self.update_state(meta={"done": 1})
        journal.hold(token)

    @app.task(name="spawn")
    def spawn():
        return wrap.delay("child").id

    @app.task(name="die")
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def shared(redis_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("workflows")
    with redis_server.isolated() as url, closing(Project(directory)) as project:
        app = project.app(url, url, SOURCE, task_max_attempts=1)
        project.worker(app, "-c", "2")
        yield app, project.journal


@pytest.fixture
def app(shared):
    return shared[0]


@pytest.fixture
def notes(shared):
    return shared[1]


@pytest.fixture
def s(app):
    return lambda name, *args, **options: app.signature(name, args, **options)


@pytest.fixture
def token():
    return uuid4().hex


def outcome(signature):
    return signature.delay().get(TIMEOUT, propagate=False)


def test_callbacks_get_the_result(app, s, notes, token):
    app.tasks["wrap"].apply_async([1], link=s("note", token))
    assert notes.wait_for(token)["value"] == [1]
    group(s("wrap", 2), s("wrap", 3)).apply_async(link=s("note", token))
    assert notes.wait_for(token, 2)["value"] == [[2], [3]]


@pytest.mark.parametrize("error", [OutOfStock, TimeLimitExceeded, WorkerLostError, ChordError])
def test_errbacks_of_one_and_of_three_arguments(s, notes, token, error):
    failing = {
        OutOfStock: s("fail"),
        TimeLimitExceeded: s("hold", "never", time_limit=0.2),
        WorkerLostError: s("die"),
        ChordError: chord([s("fail"), s("wrap")], s("wrap")),
    }[error]
    result = failing.on_error(s("note", token)).on_error(s("note_failure", f"{token}3")).delay()
    assert isinstance(result.get(TIMEOUT, propagate=False), error)
    assert notes.wait_for(token)["value"] == result.id
    call = notes.wait_for(f"{token}3")
    assert (call["id"], call["error"]) == (result.id, error.__name__)
    assert ("OutOfStock" in (call["traceback"] or "")) == (error is OutOfStock)


@pytest.mark.parametrize("rest", ["group", "group, task", "chord in a group"])
def test_an_errback_hears_of_a_group_that_fails_before_another(s, notes, token, rest):
    pair = group(s("wrap"), s("wrap"))
    following = {
        "group": [pair],
        "group, task": [pair, s("wrap")],
        "chord in a group": [group([chord(pair, s("wrap"))])],
    }[rest]
    chain(group(s("fail"), s("wrap")), *following).on_error(s("note_failure", token)).delay()
    expected = "ChordError" if rest == "group, task" else "OutOfStock"
    assert notes.wait_for(token)["error"] == expected


def test_a_replacement_takes_the_tasks_place(s):
    for replacement, value in [
        (s("wrap", 1), [0, 1]),
        (s("wrap", 1) | s("wrap", 2), [[0, 1], 2]),
        (group(s("wrap", 1), s("wrap", 2)), [[0, 1], [0, 2]]),
        (chord([s("wrap", 1)], s("wrap", 2)), [[[0, 1]], 2]),
        (group([]), []),
    ]:
        replaced = s("become", 0, replacement)
        assert outcome(replaced) == value
        assert outcome(replaced | s("wrap", 9)) == [value, 9]
        assert outcome(chord([replaced, s("echo", 8)], s("echo"))) == [value, 8]


def test_a_replacement_that_fails_ends_all_that_waits(s, notes, token):
    replaced = s("become", s("fail") | s("wrap"))
    assert isinstance(outcome(replaced | s("wrap")), OutOfStock)
    assert isinstance(outcome(chord([replaced], s("wrap"))), ChordError)
    assert isinstance(outcome(s("become", group([s("fail")]))), ChordError)
    assert isinstance(outcome(replaced.on_error(s("note_failure", token))), OutOfStock)
    assert notes.wait_for(token)["error"] == "OutOfStock"


def test_progress_is_seen(s, notes, token):
    result = s("progress", token).delay()
    wait_until(lambda: result.state == "PROGRESS")
    assert result.info == {"done": 1}
    notes.release(token)
    assert result.get(TIMEOUT) is None


def test_stamps_reach_every_task(s):
    flow = s("stamps").stamp(own=1) | group(s("stamps"), s("become", s("stamps")))
    result = flow.stamp(batch="b").delay()
    assert result.get(TIMEOUT) == [{"batch": "b"}] * 2
    assert result.parent.get(TIMEOUT) == {"batch": "b", "own": 1}


def test_a_frozen_workflow_keeps_its_ids(s):
    flow = s("echo", 1) | group(s("wrap", 2), s("wrap", 3)) | s("echo")
    frozen = flow.freeze()
    assert flow.delay() == frozen
    assert frozen.get(TIMEOUT) == frozen.parent.get(TIMEOUT) == [[1, 2], [1, 3]]
    assert frozen.parent.parent.get(TIMEOUT) == 1


def test_keyword_arguments_of_a_chain_are_kept(app, s):
    flow = chain(s("wrap", 1)).clone(kwargs={"extra": 2})
    assert outcome(flow | s("echo")) == [1, 2]
    assert outcome(app.signature(flow.__json__())) == [1, 2]


def test_a_group_is_saved_and_restored(app, s):
    result = group(s("echo", 1), s("fail"), s("echo", 2) | group([s("wrap")])).delay()
    result.save()
    restored = app.restore_group(result.id)
    one, error, nested = restored.get(TIMEOUT, propagate=False)
    assert (one, type(error), nested) == (1, OutOfStock, [[2]])
    assert (restored.ready(), restored.failed(), restored.successful()) == (True, True, False)
    with pytest.raises(OutOfStock):
        restored.get(TIMEOUT)
    restored.delete()
    assert app.restore_group(result.id) is None


def test_revoking_a_header_fails_its_chord(s, notes, token):
    result = chord([s("hold", token) | s("wrap"), s("echo", 1)], s("wrap")).delay()
    notes.wait_for(token)
    result.parent.revoke(terminate=True)
    with pytest.raises(ChordError, match="TaskRevokedError"):
        result.get(TIMEOUT)


def test_children_are_what_a_task_sent(s):
    result = (s("spawn") | s("echo")).delay()
    child = result.get(TIMEOUT)
    assert [each.id for each in result.parent.children] == [child, result.id]


def test_empty_groups(app, s):
    assert outcome(group([], app=app)) == []
    assert outcome(chord([], s("wrap", 1))) == [[], 1]
    assert outcome(s("echo", 0) | group([]) | s("wrap", 1)) == [[], 1]
    assert outcome(chord([s("echo", 0) | group([])], s("echo"))) == [0]


def test_a_string_is_not_taken_for_a_list_of_arguments(app, s):
    with pytest.raises(TypeError, match="args must be a list"):
        s("wrap").apply_async("abc")
    with pytest.raises(TypeError, match="args must be a list"):
        app.send_task("wrap", "abc", link=s("wrap"))


def test_a_refused_step_ends_its_workflow(s):
    refused = s("wrap", exchange="unbound", routing_key="nowhere")
    in_chain = (s("wrap") | refused | s("wrap")).delay()
    as_body = chord([s("wrap")], refused).delay()
    with pytest.raises(SendRefused, match="unbound"):
        in_chain.get(TIMEOUT)
    with pytest.raises(ChordError, match="unbound"):
        as_body.get(TIMEOUT)


def test_an_unreadable_step_ends_its_workflow(app):
    def step(args):
        return {"task": "wrap", "args": args, "options": {"task_id": uuid4().hex}}

    def send(embed, **headers):
        headers |= {"task": "wrap", "id": uuid4().hex}
        message = Message(
            json.dumps([[], {}, embed]).encode(), "application/json", "utf-8", headers
        )
        app.broker.publish([Send(app.router.route({}), message)])

    broken, last, body = step(7), step([]), step(7)
    send({"chain": [last, broken]})
    app.require_chords().open([ChordSize("g", 1)], anew=True)
    send({"chord": body}, group="g", group_index=0)
    for signature, error in (
        (broken, InvalidTaskError),
        (last, InvalidTaskError),
        (body, ChordError),
    ):
        with pytest.raises(error, match="invalid signature"):
            app.AsyncResult(signature["options"]["task_id"]).get(TIMEOUT)


def test_every_task_of_a_workflow_ends_whatever_befalls_one(app, s, notes):
    app.control.revoke_by_stamped_headers({"doomed": "yes"}, reply=True, limit=1, timeout=TIMEOUT)
    mishaps = [
        (s("fail"), OutOfStock),
        (s("unknown"), NotRegistered),
        (s("die"), WorkerLostError),
        (s("wrap", expires=-1), TaskRevokedError),
        (s("wrap").stamp(doomed="yes"), TaskRevokedError),
        (s("become", s("fail")), OutOfStock),
    ]

    def leaves(signature):
        return [leaf for part in signature.parts for leaf in leaves(part)] or [signature]

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.data(), st.sampled_from(mishaps))
    def check(data, mishap):
        shape = shapes(lambda low, high: data.draw(st.integers(low, high)), 3, ("wrap",) * 3)
        flow, (bad, error) = build(celery_wire, app, shape), mishap
        victim = data.draw(st.sampled_from(leaves(flow)))
        vars(victim).update(vars(bad.clone()))
        flow.freeze()
        with pytest.raises((error, ChordError)):
            flow.delay().get(TIMEOUT)
        assert isinstance(app.AsyncResult(victim.id).get(TIMEOUT, propagate=False), error)
        for leaf in leaves(flow):
            app.AsyncResult(leaf.id).get(TIMEOUT, propagate=False)

    check()


def test_rpc_carries_chains_and_groups(broker_url, project):
    app = project.app(broker_url, "rpc://", SOURCE)
    project.worker(app)
    wrap, fail, become = (app.tasks[name] for name in ("wrap", "fail", "become"))
    assert outcome(wrap.s(1) | become.s(wrap.s(2)) | group(wrap.s(3))) == [[[[1], 2], 3]]
    assert isinstance(outcome(wrap.s() | fail.s() | wrap.s()), OutOfStock)
    assert isinstance(outcome(become.s(group(wrap.s()))), ConfigurationError)


@pytest.mark.parametrize("backend", [None, "rpc://"])
def test_a_chord_without_a_store_is_refused_whole(redis_url, project, backend):
    app = project.app(redis_url, backend)
    echo = app.tasks["echo"]
    inner = chord([echo.s(1)], echo.s())
    for flow in (inner, echo.s(1) | inner, group(echo.s(1), inner), echo.s(1).on_error(inner)):
        with pytest.raises(ConfigurationError, match="Redis result backend"):
            flow.delay()
    assert app.broker.purge("celery") == 0
