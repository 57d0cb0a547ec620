"""Base classes, `apply`, settings from objects, and the names of Celery's that are left out."""

import asyncio
import functools
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import pytest

import celery_wire
from celery_wire import App, ConfigurationError, EncodeError, Request, Task, chain, chord, group
from celery_wire.testing import in_process


@pytest.fixture
def app():
    return App("proj")


@pytest.fixture
def heard():
    return []


@pytest.fixture
def base(heard):
    class Base(Task):
        autoretry_for = (KeyError,)
        max_retries = 1

        def __call__(self, *args):
            heard.append("call")
            return super().__call__(*args)

        def before_start(self, task_id, args, kwargs):
            heard.append(("start", task_id, list(args)))

        def on_success(self, retval, task_id, args, kwargs):
            heard.append(("success", retval))

        def on_retry(self, exc, task_id, args, kwargs, einfo):
            heard.append(("retry", einfo.type))

        def on_failure(self, exc, task_id, args, kwargs, einfo):
            heard.append(("failure", type(exc), "KeyError" in str(einfo)))
            raise RuntimeError("which is only logged")

        def after_return(self, status, retval, task_id, args, kwargs, einfo):
            heard.append(("return", status))

    return Base


def look_up(self, attempts):
    return {attempts: self.request.id}[self.request.retries + 1]


async def look_up_later(self, attempts):
    await asyncio.sleep(0)
    return look_up(self, attempts)


def on_a_worker(task, *args, **options):
    with in_process(task.app):
        return task.apply_async(*args, **options).get(propagate=False)


def applied(task, *args, **options):
    return task.apply(*args, **options).get(propagate=False)


@pytest.mark.parametrize("run", [on_a_worker, applied])
@pytest.mark.parametrize("function", [look_up, look_up_later])
def test_a_base_class_gives_options_and_hears_of_each_attempt(app, base, heard, function, run):
    if function is look_up_later:
        with pytest.raises(ConfigurationError, match="must be `async def` if the task is"):
            app.task(name="refused", bind=True, base=base)(function)

        class base(base):
            async def __call__(self, *args):
                return await super().__call__(*args)

    task = app.task(bind=True, base=base)(function)
    assert run(task, [2], task_id="a") == "a"
    attempt = [("start", "a", [2]), "call"]
    retried = [*attempt, ("retry", KeyError), *attempt]
    assert heard == [*retried, ("success", "a"), ("return", "SUCCESS")]
    assert isinstance(run(task, [3]), KeyError)
    assert heard[-2:] == [("failure", KeyError, True), ("return", "FAILURE")]


def test_the_decorator_comes_before_the_apps_base_class(base):
    app = App(task_cls=base)
    assert app.task(name="a", bind=True)(look_up).max_retries == 1
    assert app.task(name="b", bind=True, max_retries=5)(look_up).max_retries == 5
    with pytest.raises(ConfigurationError, match="must be a subclass of Task"):
        app.task(name="c", base=dict)(look_up)


def test_apply_needs_no_broker_and_keeps_the_exception(app):
    task = app.task(bind=True)(look_up)
    failed = task.apply([2])
    assert (failed.state, type(failed.result)) == ("FAILURE", KeyError)
    assert "look_up" in failed.traceback
    with pytest.raises(KeyError):
        task.apply([2], throw=True)
    assert task.s(1).apply().successful()
    with pytest.raises(ConfigurationError, match="in_process"):
        (task.s(1) | task.s()).apply()


def test_hooks_set_the_headers_of_every_step_and_a_chords_body_inherits(app):
    seen = []
    app.inherited_headers.add("tenant")

    @app.before_send
    def stamp(request, headers):
        headers.setdefault("tenant", request.args[0] if request.args else "none")
        headers |= {"after": request.parent_id is not None, "task": "not the protocol's"}

    @app.task(name="step", bind=True)
    def step(self, value):
        seen.append((self.request.get("tenant"), self.request.get("after")))

    with in_process(app):
        (step.s("acme") | chord([step.s()], step.s())).delay().get()
    assert seen == [("acme", False), ("acme", True), ("acme", None)]


@pytest.mark.parametrize("run", [on_a_worker, applied])
def test_a_context_around_a_task_sees_its_exception_and_cannot_hide_it(app, heard, run):
    @app.around_task
    @contextmanager
    def watch(request):
        try:
            yield
        except KeyError:
            heard.append(request.args)

    task = app.task(bind=True)(look_up)
    assert run(task, [1], task_id="a") == "a"
    assert isinstance(run(task, [2]), KeyError)
    assert heard == [[2]]


def test_an_async_task_may_not_wait_for_a_result_either(app):
    @app.task
    async def parent():
        await app.AsyncResult("child").aget(0)

    with in_process(app):
        app.configure(task_time_limit=5)
        with pytest.raises(RuntimeError, match="waits for a result"):
            parent.delay().get()


def test_a_failing_send_hook_stops_a_caller_but_not_a_workflow(app):
    @app.before_send
    def refuse(request, headers):
        if request.args == [2]:
            raise PermissionError

    double = app.task(name="double")(lambda x: 2 * x)
    with in_process(app) as worker:
        with pytest.raises(PermissionError):
            double.delay(2)
        assert not worker.sent
        assert (double.s(1) | double.s()).delay().get() == 4


@pytest.mark.parametrize(
    ("source", "namespace"),
    [
        ({"task_default_queue": "q", "timezone": "Asia/Tokyo"}, None),
        (SimpleNamespace(task_default_queue="q", timezone="Asia/Tokyo", host="x", re=pytest), None),
        (SimpleNamespace(CELERY_TASK_DEFAULT_QUEUE="q", CELERY_TIMEZONE="UTC", DEBUG=1), "CELERY"),
    ],
)
def test_settings_from_an_object_reach_tasks_that_exist(source, namespace):
    app = App(timezone="Europe/Oslo")
    task = app.task(name="where", bind=True)(lambda self: self.request.delivery_info["queue"])
    assert task.apply().get() == "celery"
    app.config_from_object(source, namespace)
    assert (task.apply().get(), app.conf.timezone) == ("q", "Europe/Oslo")
    app.configure(task_ignore_result=True)
    assert (task.policy.ignore_result, app.conf.task_default_queue) == (True, "q")


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda app: app.conf.update(), "app.configure"),
        (lambda app: setattr(app.conf, "timezone", "UTC"), r"app.configure\(timezone="),
        (lambda app: app.worker_main(), "celery-wire -A proj worker"),
        (lambda app: app.AsyncResult("a").wait(), r"use get\(\)"),
        (lambda app: Request().properties, "delivery_info"),
        (lambda app: celery_wire.Celery, "use App"),
        (lambda app: App(task_always_eager=True), "in_process"),
        (lambda app: app.task(pydantic=True), "rebuilt from the annotations"),
        (lambda app: app.config_from_object(SimpleNamespace(imports=["a"])), "use include"),
        (lambda app: app.config_from_object(SimpleNamespace(task_ack_late=1)), "task_acks_late"),
        (lambda app: app.config_from_object(SimpleNamespace(CELERY_TIMEZONE="")), "namespace="),
        (lambda app: app.config_from_object(SimpleNamespace(task_routes=look_up)), "task_routes"),
        (lambda app: app.task(acks_late=False)(look_up).map([1]), "must not run twice"),
        (lambda app: app.autodiscover_tasks(), "needs a list"),
        (lambda app: import_module("celery_wire.exceptions"), "from celery_wire itself"),
        (lambda app: import_module("celery_wire.utils.log"), "logging.getLogger"),
    ],
)
def test_what_is_left_out_says_what_to_do(app, use, advice):
    with pytest.raises((AttributeError, ImportError, ConfigurationError), match=advice):
        use(app)


def test_every_handler_gets_the_arguments_as_the_message_has_them(app, heard):
    @dataclass
    class Point:
        x: int

    class Base(Task):
        def before_start(self, task_id, args, kwargs):
            heard.append(args)

        def on_success(self, retval, task_id, args, kwargs):
            heard.append(args)

    @app.task(base=Base)
    def across(point: Point):
        return point.x

    assert (across.apply([Point(1)]).get(), heard) == (1, [[{"x": 1}]] * 2)


def test_apply_in_an_async_hook_says_how_to_wait_for_another_hook(app, heard):
    task = app.task(name="one")(lambda: 1)

    @app.before_task
    async def before(request):
        pass

    @app.on_process_start
    async def start():
        heard.append(task.apply().result)
        heard.append((await asyncio.to_thread(task.apply)).result)

    app.on_process_start.call()
    assert (type(heard[0]), "to_thread" in str(heard[0]), heard[1]) == (ConfigurationError, True, 1)


def test_a_map_of_an_async_task_runs_on_the_loop_of_the_hooks(app, heard):
    @app.on_process_start
    async def start():
        heard.append(asyncio.get_running_loop())

    @app.task
    async def is_on_that_loop(n):
        return [n, asyncio.get_running_loop() is heard[0]]

    app.on_process_start.call()
    with in_process(app):
        assert is_on_that_loop.map([1, 2]).delay().get() == [[1, True], [2, True]]


@pytest.mark.parametrize("ignore_result", [False, True])
def test_an_async_task_under_a_plain_decorator_runs_and_retries(app, heard, ignore_result):
    def logged(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @app.task(bind=True, ignore_result=ignore_result, autoretry_for=(KeyError,))
    @logged
    async def fetch(self):
        await asyncio.sleep(0)
        heard.append(self.request.retries)
        return {1: "fetched"}[self.request.retries]

    assert (fetch.apply().get(), heard) == ("fetched", [0, 1])


@pytest.mark.parametrize("depth", [100, 150, 1000])
def test_a_workflow_that_is_too_deep_is_refused_by_name(app, depth):
    task = app.task(name="one")(lambda *_: 1)

    def send():
        flow = task.s()
        for _ in range(depth):
            flow = group(chain(task.s(), flow))
        flow.delay()

    with in_process(app) as broker, pytest.raises(EncodeError, match=r"deep"):
        send()
    assert broker.sent == []


def test_a_signature_is_applied_with_its_options(app):
    task = app.task(bind=True)(lambda self, n: [self.request.id, self.request.headers, 1 / n])
    signature = task.s().set(task_id="one").stamp(kind="a")
    assert signature.apply([1], headers={"a": 1}).get() == ["one", {"a": 1}, 1]
    with pytest.raises(ZeroDivisionError):
        signature.apply([0], throw=True)
    with pytest.raises(ConfigurationError, match="in_process"):
        signature.apply([1], link=task.s())
