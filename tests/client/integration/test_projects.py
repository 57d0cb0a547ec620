"""An app of several modules, with `async def` hooks, on a real worker."""

import pytest

from celery_wire import App, ConfigurationError
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT

MODULES = {
    "shop/__init__": "",
    "shop/config": "task_default_queue = 'shop'\ninclude = ['shop.reports']",
    "shop/app": """
        from celery_wire import App
        app = App("shop")
        app.config_from_object("shop.config")
        app.autodiscover_tasks(lambda: ["shop.orders", "shop.empty"])
        """,
    "shop/empty/__init__": "",
    "shop/orders/__init__": "",
    "shop/orders/tasks": """
        from celery_wire import shared_task
        @shared_task
        def place(item):
            return f"placed {item}"
        """,
    "shop/reports": """
        from shop.app import app
        @app.task(bind=True)
        def daily(self):
            from shop.orders.tasks import place
            self.replace(place.s("a report"))
        """,
}


def test_a_worker_finds_included_discovered_and_shared_tasks(redis_url, project):
    for name, source in MODULES.items():
        (project.directory / name).parent.mkdir(exist_ok=True)
        project.write(name, source)
    urls = "-b", redis_url, "--result-backend", redis_url
    project.start(OURS, "-A", "shop.app", *urls, "worker", "-c", "1")
    with App(broker=redis_url, backend=redis_url, task_default_queue="shop") as app:
        assert app.send_task("shop.reports.daily").get(TIMEOUT) == "placed a report"


def test_a_module_that_is_missing_is_named():
    with pytest.raises(ConfigurationError, match=r"absent\.tasks, which is no module"):
        App(include=["absent.tasks"]).import_tasks()


ASYNC_HOOKS = """
    import asyncio

    loops = []

    async def note(*_):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    for hook in (app.on_process_start, app.before_task, app.after_task):
        hook(note)

    @app.on_process_stop
    async def close():
        journal.record("stop", hooks=len(loops), loops=len({*loops, asyncio.get_running_loop()}))

    @app.on_worker_ready
    async def ready():
        journal.record("ready")

    @app.task(name="later")
    async def later():
        return [loop is asyncio.get_running_loop() for loop in loops]
"""


def test_the_async_hooks_of_a_process_share_the_loop_of_its_tasks(redis_url, project, journal):
    app = project.app(redis_url, redis_url, ASYNC_HOOKS)
    worker = project.worker(app)
    assert app.send_task("later").get(TIMEOUT) == [True, True]
    assert app.send_task("echo", [1]).get(TIMEOUT) == 1
    assert worker.stop() == 0
    assert [(each["hooks"], each["loops"]) for each in journal.runs("stop")] == [(3, 1), (3, 1)]
    assert len(journal.runs("ready")) == 1


def test_the_gevent_pool_refuses_async_hooks(redis_url, project):
    app = project.app(redis_url, redis_url, ASYNC_HOOKS)
    status, output = project.run(OURS, "-A", app.main, "worker", "-P", "gevent")
    assert status
    assert "the gevent pool cannot call a hook that is `async def`" in output
