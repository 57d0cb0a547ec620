"""What users of Celery expect of exceptions, retries, workflows, schedules and settings."""

import asyncio
import dataclasses
import functools
import importlib
import sys
from datetime import timedelta
from types import SimpleNamespace

import celery.schedules
import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_wire import App, ConfigurationError, allow_join_result, chain, chord, crontab, group
from celery_wire.client.task_options import backoff
from celery_wire.protocol.cron_fields import cron_fields
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.schedules import read_schedule
from celery_wire.testing import in_process


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: str


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Slotted(Exception):
    code: str


class Formats(Exception):
    def __init__(self, code):
        super().__init__(f"the code is {code}")
        self.code = code


class TakesMore(KeyError):
    def __init__(self, url, *, code):
        super().__init__(url)
        self.code, self.response = code, object()


@pytest.fixture
def app():
    app = App(task_routes={"double": "work"})
    app.task(name="double")(lambda value: value * 2)
    app.task(name="add")(lambda x, y: x + y)
    with in_process(app) as broker:
        app.sent = broker.sent
        yield app


@pytest.mark.parametrize(
    "error",
    [Frozen("a"), Frozen(code="a"), Slotted(code="a"), Formats("a"), TakesMore("u", code="a")],
)
def test_an_exception_is_retried_and_reaches_its_caller_as_itself(app, error):
    @app.task(autoretry_for=(type(error),), max_retries=1)
    def fails():
        raise error

    with pytest.raises(type(error)) as raised:
        fails.delay().get()
    assert (raised.value.code, raised.value.args) == ("a", error.args)
    assert [task.retries for task in app.sent] == [0, 1]


def test_a_stop_iteration_stays_one(app):
    with pytest.raises(StopIteration):
        app.task(lambda: next(iter(()))).delay().get()


def test_attributes_from_the_wire_replace_no_method():
    attributes = {"add_note": 1, "__class__": 1, "__str__": 1, "code": "b"}
    record = {"exc_type": "Formats", "exc_module": __name__, "exc_attributes": attributes}
    assert vars(read_exception(record)) == {"code": "b"}


@pytest.mark.parametrize(
    ("first", "again", "expected"),
    [
        (([], {"page": 1, "size": 50}), {"args": [2]}, [2, 50]),
        (([1, 50], {}), {"kwargs": {"page": 2}}, [2, 50]),
        (([1], {"size": 50}), {"kwargs": {}}, [1, 10]),
    ],
)
def test_a_retry_replaces_arguments_and_keeps_them_hidden(app, first, again, expected):
    @app.task(bind=True)
    def fetch(self, page, size=10):
        if not self.request.retries:
            raise self.retry(**again)
        return [page, size]

    assert fetch.apply_async(*first).get() == expected
    assert str(expected[0]) in app.sent[-1].argsrepr
    fetch.apply_async(*first, argsrepr="(...)", kwargsrepr="{...}").get()
    assert (app.sent[-1].argsrepr, app.sent[-1].kwargsrepr) == ("(...)", "{...}")


@pytest.mark.parametrize(
    ("first", "again", "expected"),
    [
        (([], {"url": "a", "page": 1}), {"kwargs": {"page": 2}}, ["a", 2]),
        ((["a", 1], {}), {"args": ["b"]}, ["b", 1]),
    ],
)
def test_a_retry_keeps_an_argument_that_the_task_needs(app, first, again, expected):
    @app.task(bind=True)
    def fetch(self, url, page):
        return [url, page] if self.request.retries else self.retry(**again)

    assert fetch.apply_async(*first).get() == expected


def test_a_chain_skips_an_empty_group_and_a_chord_does_not(app):
    double, nothing = app.tasks["double"], group([], app=app)
    flows = [
        chain(nothing, double.s()).clone([5]),
        chain(double.s(3), nothing, double.s()),
        double.s(3) | nothing,
        chain(group(double.s(1), double.s(2)), nothing),
        chord(nothing, double.s()),
        nothing | double.s(),
        double.s(3) | nothing | double.s(),
        chain(nothing, nothing),
    ]
    assert [flow.delay().get() for flow in flows] == [10, 12, 6, [2, 4], [], [], [], []]


def test_no_step_of_a_workflow_goes_to_a_queue_that_it_does_not_name(app):
    double = app.tasks["double"]
    pair = group(double.s(), double.s())
    flow = group(double.s(1), double.s(2)) | pair | group(double.s() | pair, double.s()) | pair
    delivered, publish = [], app.broker.publish
    app.broker.publish = lambda sends: [delivered.extend(sends), publish(sends)]
    assert len(flow.delay().get()) == 2
    assert "celery.accumulate" in {task.name for task in app.sent}
    assert {send.route.routing_key for send in delivered} == {"work"}


def test_a_body_that_is_a_group_gets_the_headers_own_exception(app):
    double = app.tasks["double"]
    body = chord([double.s(1), double.s(None)], group(double.s(), double.s())).delay()
    assert [type(error) for error in body.get(propagate=False)] == [TypeError, TypeError]


def test_map_starmap_and_chunks(app):
    add, pairs = app.tasks["add"], [(1, 1), (2, 2), (3, 3)]
    assert add.starmap(iter(pairs)).delay().get() == [2, 4, 6]
    assert add.chunks(pairs, 2).delay().get() == [[2, 4], [6]]
    assert (mapped := app.tasks["double"].map([1, 2])).delay().get() == [2, 4]
    assert mapped.options["queue"] == "work"


def test_forgetting_covers_the_whole_workflow(app):
    double = app.tasks["double"]
    (double.s(1) | group(double.s() | double.s(), double.s()) | double.s()).delay().forget()
    assert {app.AsyncResult(task.id).state for task in app.sent} == {"PENDING"}


def test_a_task_waits_for_a_result_only_if_it_says_so(app):
    earlier = app.tasks["double"].delay(1)

    @app.task
    def waits(is_allowed):
        if not is_allowed:
            return earlier.get()
        with allow_join_result():
            return earlier.get()

    assert waits.delay(True).get() == waits(False) == 2
    with pytest.raises(RuntimeError, match="deadlocks"):
        waits.delay(False).get()
    for indirectly in (waits.map([False]), app.task(lambda: waits(False)).s()):
        with pytest.raises(RuntimeError, match="deadlocks"):
            indirectly.delay().get()


def test_what_a_task_sends_through_a_direct_call_is_its_own_child(app):
    helper = app.task(name="helper")(lambda: app.tasks["double"].delay(1).id)
    parent = app.task(name="parent")(lambda: helper()).delay()
    assert [child.id for child in parent.children] == [parent.get()]
    assert (app.sent[-1].parent_id, app.sent[-1].root_id) == (parent.id, parent.id)


def test_a_name_belongs_to_one_function(app):
    def charge(): ...
    def refund(): ...

    app.task(name="shop.charge")(charge)
    app.task(name="shop.charge")(charge)
    with pytest.raises(ConfigurationError, match=r"shop\.charge is taken by .*charge"):
        app.task(name="shop.charge")(refund)

    def without_wraps(function):
        return lambda: function()

    app.task(without_wraps(charge))
    with pytest.raises(ConfigurationError, match=r"taken by .*charge.* so .*refund"):
        app.task(without_wraps(refund))


@dataclasses.dataclass
class Scale:
    factor: int

    def times(self, x):
        return self.factor * x


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda x: n * x,
        lambda n: lambda x, factor=n: factor * x,
        lambda n: Scale(n).times,
        lambda n: functools.partial(Scale.times, Scale(n)),
    ],
)
def test_the_functions_of_one_factory_cannot_share_a_name(app, make):
    app.task(name="times")(make(2))
    task = app.task(name="times")(make(2))
    with pytest.raises(ConfigurationError, match="times is taken"):
        app.task(name="times")(make(3))
    assert task.delay(5).get() == 10


def test_a_reloaded_module_may_call_a_factory_again(app, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "factory", SimpleNamespace(app=app, Scale=Scale))
    source = "from factory import *\ntimes = app.task(name='times')(Scale({}).times)"
    (tmp_path / "reloaded.py").write_text(source.format(2))
    module = importlib.import_module("reloaded")
    (tmp_path / "reloaded.py").write_text(source.format(30))
    assert importlib.reload(module).times.delay(5).get() == 150


@pytest.mark.parametrize(
    ("fields", "plain"),
    [
        ({"day_of_week": "sat-sun"}, "* * * * 0,6"),
        ({"day_of_week": "Saturday, tues"}, "* * * * Sat,tue"),
        ({"minute": [30, 0], "hour": range(2)}, "0,30 0,1 * * *"),
        ({"month_of_year": "november-feb"}, "* * * 1,2,11,12 *"),
        ({"minute": "0 22-2 * * fri-mon"}, "0 0,1,2,22,23 * * 0,1,5,6"),
        ({"minute": "*/5", "day_of_week": "mon-fri"}, "*/5 * * * mon-fri"),
    ],
)
def test_a_crontab_takes_celerys_fields(fields, plain):
    assert read_schedule(crontab(**fields), "UTC").expression == plain


@given(st.integers(1, 23), st.data(), st.integers(1, 5))
def test_a_range_that_wraps_has_celerys_values(start, data, step):
    field = f"{start}-{data.draw(st.integers(0, start - 1))}/{step}"
    ours = cron_fields(["*", field, "*", "*", "*"])[1]
    assert {*map(int, ours.split(","))} == celery.schedules.crontab(hour=field).hour


def test_settings_take_timedeltas_and_ignore_what_kubernetes_sets(monkeypatch):
    for name in ("SERVICE_HOST", "PORT", "DASHBOARD_SERVICE_PORT_HTTP", "PORT_80_TCP_ADDR"):
        monkeypatch.setenv(f"CELERY_WIRE_{name}", "tcp://10.0.0.1:80")
    conf = App(result_expires=timedelta(hours=2), task_time_limit=timedelta(seconds=1.5)).conf
    assert (conf.result_expires, conf.task_time_limit) == (7200, 1.5)


def test_the_options_of_a_task_and_of_a_send_take_timedeltas(app):
    limits = {"time_limit": timedelta(minutes=1), "soft_time_limit": timedelta(seconds=1.5)}
    task = app.task(name="limited", **limits)(lambda: 5)
    assert (task.policy.time_limit, task.policy.soft_time_limit) == (60, 1.5)
    assert task.delay().get(timedelta(minutes=1)) == 5
    assert asyncio.run(app.send_task("double", [1], **limits).aget(timedelta(minutes=1))) == 2
    assert {(sent.time_limit, sent.soft_time_limit) for sent in app.sent} == {(60, 1.5)}


def test_a_backoff_takes_timedeltas():
    options = {"retry_backoff": timedelta(seconds=2), "retry_backoff_max": timedelta(seconds=5)}
    assert [backoff(options | {"retry_jitter": False}, n) for n in range(3)] == [2, 4, 5]


@pytest.mark.parametrize(
    "name",
    ["time_limit", "default_retry_delay", "retry_backoff", "retry_backoff_max", "max_retries"],
)
def test_an_option_that_is_no_number_is_refused_where_the_task_is_defined(app, name):
    with pytest.raises(ConfigurationError, match=f"{name} must be a"):
        app.task(**{name: "5"})
