"""Generated workflows give what a plain evaluation gives, whoever builds and whoever runs them."""

import random

import celery
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import celery_wire
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT
from tests.support.workflows import TASKS, build, celery_builds_rightly, shapes

SOURCE = """
    @app.task(name="wrap", **SHARED)
    def wrap(*args):
        return list(args)

    @app.task(name="swap", bind=True, **SHARED)
    def swap(self, *args):
        raise self.replace(wrap.s(*args, "replaced"))
"""


def evaluate(shape, args):
    match shape:
        case "wrap", label:
            return [*args, label]
        case "immutable", label:
            return [label]
        case "swap", label:
            return [*args, label, "replaced"]
        case "chain", steps:
            for step in steps:
                args = [evaluate(step, args)]
            return args[0]
        case "group", members:
            values = [(member[0], evaluate(member, args)) for member in members]
            # A group in a group adds its members.
            return [v for kind, value in values for v in (value if kind == "group" else [value])]
        case "chord", members, body:
            return evaluate(body, [evaluate(("group", members), args)])


def make_app(project, url, library):
    shared = {"shared": False} if library == CELERY else {}
    return project.app(url, url, f"\n    SHARED = {shared}{SOURCE}", library=library)


def test_our_worker_agrees_with_a_plain_evaluation(redis_url, project):
    app = make_app(project, redis_url, OURS)
    project.worker(app, "-c", "2")

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def check(data):
        shape = shapes(lambda low, high: data.draw(st.integers(low, high)), depth=3)
        assert build(celery_wire, app, shape).delay("in").get(TIMEOUT) == evaluate(shape, ["in"])

    check()


@pytest.mark.parametrize("workers", [[CELERY], [CELERY, OURS]], ids="+".join)
def test_celerys_workers_run_what_we_build(redis_url, project, workers):
    for library in workers:
        project.worker(make_app(project, redis_url, library))
    app = make_app(project, redis_url, OURS)
    sample = [shapes(random.Random(seed).randint, depth=3) for seed in range(40)]
    sent = [build(celery_wire, app, shape).delay("in") for shape in sample]
    for shape, result in zip(sample, sent, strict=True):
        assert result.get(TIMEOUT) == evaluate(shape, ["in"]), shape


@pytest.mark.parametrize("library", [CELERY, OURS])
def test_both_workers_run_what_celery_builds(redis_url, project, library):
    project.worker(make_app(project, redis_url, library))
    builder, reader = make_app(project, redis_url, CELERY), make_app(project, redis_url, OURS)

    def ours(result):
        if isinstance(result, celery.result.GroupResult):
            return celery_wire.GroupResult(reader, result.id, [*map(ours, result.results)])
        return reader.AsyncResult(result.id)

    drawn = (shapes(random.Random(seed).randint, depth=2) for seed in range(400))
    sample = [s for s in drawn if s[0] not in TASKS and celery_builds_rightly(s)][:30]
    assert len(sample) == 30
    # No arguments are given here, since Celery drops those of a chain that starts with a group.
    sent = [ours(build(celery, builder, shape).delay()) for shape in sample]
    for shape, result in zip(sample, sent, strict=True):
        assert result.get(TIMEOUT) == evaluate(shape, []), shape


def failures_in(shape):
    kind, parts, *body = shape
    return kind == "fail" if isinstance(parts, int) else sum(map(failures_in, [*parts, *body]))


@pytest.mark.parametrize("builder", [CELERY, OURS])
def test_a_failure_anywhere_ends_a_routed_workflow_as_on_celerys_worker(
    redis_url, project, journal, builder
):
    """Celery's own worker is compared where it ends the workflow: no chord is nested."""
    library = celery if builder == CELERY else celery_wire
    drawn = (shapes(random.Random(n).randint, 2, ("wrap", "wrap", "fail")) for n in range(6000))
    flat = [s for s in drawn if s[0] == "chord" and failures_in(s) == 1 and is_flat(s)][:8]
    works, fails = ("wrap", 1), ("fail", 1)
    inner = ("chord", [fails, works], works)
    nested = [
        ("chord", [inner, works], works),
        ("chord", [("chain", [inner, works]), works], works),
    ]
    assert len(flat) == 8
    endings = {}
    for worker, sample in (CELERY, flat), (OURS, flat + nested):
        project.worker(make_app(project, redis_url, worker), "-Q", worker)
        app, reader = (make_app(project, redis_url, each) for each in (builder, OURS))
        sent = []
        for number, shape in enumerate(sample):
            flow = build(library, app, shape, lambda _, queue=worker: queue)
            errback = app.tasks["record"].si(f"{worker}{number}").set(queue=worker)
            sent.append(reader.AsyncResult(flow.on_error(errback).delay().id))
        errors = [type(result.get(TIMEOUT, propagate=False)).__name__ for result in sent]
        for number in range(len(sample)):
            journal.wait_for(f"{worker}{number}")
        reader.send_task("echo", ["after any second errback"], queue=worker).get(TIMEOUT)
        endings[worker] = [(e, len(journal.runs(f"{worker}{n}"))) for n, e in enumerate(errors)]
    assert endings[OURS] == endings[CELERY] + [("ChordError", 1)] * len(nested)


def is_flat(shape):
    _, members, body = shape
    is_task = isinstance(body[1], int)
    return is_task and len(members) > 1 and not any(m[0] in ("chord", "group") for m in members)
