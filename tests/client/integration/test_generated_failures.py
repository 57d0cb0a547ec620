"""Generated workflows with failures and routes run the same calls, and end alike, as on Celery."""

import json
from contextlib import suppress

import celery
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import celery_wire
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workflows import build, celery_builds_rightly, shapes

SOURCE = """
    def note(task, args):
        queue = task.request.delivery_info["routing_key"]
        journal.record(app.main, call=[task.name, queue, args])

    @app.task(name="wrap", bind=True, **SHARED)
    def wrap(self, *args):
        note(self, args)
        return list(args)

    @app.task(name="crash", bind=True, **SHARED)
    def crash(self, *args):
        note(self, args)
        raise KeyError("crashed")
"""
ROUTES = {"wrap": {"queue": "a"}, "crash": {"queue": "b"}}
KINDS = ("wrap", "immutable", "crash")
FAILED = "failed"


def queue_given_to(label):
    return "c" if label % 2 else None


def evaluate(shape, args, calls):
    """Returns the value or FAILED, and adds each call that has to be made to `calls`."""
    match shape:
        case "chain", steps:
            for step in steps:
                if (args := [evaluate(step, args, calls)]) == [FAILED]:
                    break
            return args[0]
        case "group", members:
            values = [(member[0], evaluate(member, args, calls)) for member in members]
            if any(value == FAILED for _, value in values):
                return FAILED
            return [v for kind, value in values for v in (value if kind == "group" else [value])]
        case "chord", members, body:
            return evaluate(("chain", [("group", members), body]), args, calls)
        case kind, label:
            name = "crash" if kind == "crash" else "wrap"
            args = [label] if kind == "immutable" else [*args, label]
            calls.append([name, queue_given_to(label) or ROUTES[name]["queue"], args])
            return FAILED if kind == "crash" else args


class Side:
    """An app of one library, with that library's worker."""

    def __init__(self, project, url, library, queues):
        source = f"\n    SHARED = { ({'shared': False} if library == CELERY else {}) }{SOURCE}"
        self.module = celery if library == CELERY else celery_wire
        self.app = project.app(url, url, source, library, task_routes=ROUTES)
        self.journal, self.checked = project.journal, 0
        project.worker(self.app, "-c", "2", "-Q", queues)

    def check(self, shape):
        calls = []
        expected = evaluate(shape, [], calls)
        result = build(self.module, self.app, shape, queue_given_to).delay()
        value = FAILED
        with suppress(KeyError, celery.exceptions.ChordError, celery_wire.ChordError):
            value = result.get(timeout=TIMEOUT)
        assert value == expected
        wait_until(lambda: len(self.new_calls()) >= len(calls))
        made, self.checked = self.new_calls(), self.checked + len(calls)
        assert sorted(made, key=json.dumps) == sorted(calls, key=json.dumps)

    def new_calls(self):
        return [run["call"] for run in self.journal.runs(self.app.main)[self.checked :]]

    def check_nothing_else_runs(self):
        self.check(("group", [("wrap", 0), ("wrap", 1), ("crash", 0)]))


@st.composite
def workflows(draw, depth):
    return shapes(lambda low, high: draw(st.integers(low, high)), depth, KINDS)


# A failed example leaves tasks behind, which would spoil the attempts to shrink it.
generated = settings(suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def test_any_workflow_ends_on_our_worker_with_no_worker_on_the_default_queue(redis_url, project):
    ours = Side(project, redis_url, OURS, "a,b,c")

    @settings(generated, max_examples=150)
    @given(workflows(depth=3))
    def check(shape):
        ours.check(shape)

    check()
    ours.check_nothing_else_runs()


def test_celery_makes_the_same_calls_and_ends_alike(redis_server, redis_url, project):
    with redis_server.isolated() as other_url:
        sides = (
            Side(project, other_url, CELERY, "a,b,c,celery"),
            Side(project, redis_url, OURS, "a,b,c"),
        )

        @settings(generated, max_examples=60)
        @given(workflows(depth=2).filter(celery_builds_rightly))
        def check(shape):
            for side in sides:
                side.check(shape)

        check()
        for side in sides:
            side.check_nothing_else_runs()
