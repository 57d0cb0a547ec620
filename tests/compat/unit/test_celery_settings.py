"""Our tables against the installed Celery's lists, and what we say of an app that uses them."""

import pytest
from celery import Celery, Task, _state
from celery.app.defaults import DEFAULTS
from celery.bin.celery import celery as celerys_command
from celery.bin.worker import worker as worker_command
from celery.worker.control import Panel
from celery.worker.request import Request
from kombu import Queue

from celery_wire.cli.main import main
from celery_wire.compat.celery import conf, features
from celery_wire.compat.celery.app import CeleryApp


@pytest.fixture(autouse=True)
def keep_celerys_current_app(monkeypatch):
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)


def job():
    pass


class Bypassing(Request):
    def on_timeout(self, soft, timeout): ...

    def execute_using_pool(self, pool, **kwargs): ...


def celery_app(task=None, **settings):
    """Nothing connects to its broker."""
    app = Celery("shop", broker="redis://broker.invalid", set_as_current=False)
    app.conf.update(settings)
    app.task(name="job", shared=False, **task or {})(job)
    return app


def long_names(command):
    return {next(name for name in each.opts if name.startswith("--")) for each in command.params}


def test_the_tables_have_all_that_celery_has():
    attributes = {
        name
        for name, value in vars(Task).items()
        if not (name.startswith("_") or callable(value) or hasattr(value, "__get__"))
    }
    built_in = {name for name, run in Panel.data.items() if run.__module__ == Panel.__module__}
    assert set(DEFAULTS) - conf.SETTINGS.keys() == set()
    assert set(features.all_signals()) - features.SIGNALS.keys() == set()
    assert built_in - features.COMMANDS.keys() == set()
    assert attributes - features.TASK_ATTRIBUTES.keys() == set()
    assert long_names(worker_command) - features.OPTIONS.keys() == set()
    assert long_names(celerys_command) - (features.OPTIONS.keys() & long_names(main)) == set()


@pytest.mark.parametrize(
    ("settings", "refused", "differing"),
    [
        ({}, [], []),
        ({"accept_content": ["json", "pickle"], "task_compression": "zstd"}, [], []),
        ({"worker_prefetch_multiplier": 1, "worker_lost_wait": 3}, [], []),
        ({"worker_pool": "eventlet"}, ["worker_pool"], []),
        ({"worker_pool": "celery.concurrency.thread:TaskPool"}, [], []),
        ({"worker_consumer": "shop:Consumer"}, ["worker_consumer"], []),
        ({"task": {"Strategy": "batches:strategy"}}, ["Strategy of job"], []),
        ({"worker_prefetch_multiplier": 0}, [], ["worker_prefetch_multiplier"]),
        ({"worker_autoscaler": "shop:Scaler"}, [], ["worker_autoscaler"]),
        ({"task_acks_on_failure_or_timeout": False}, [], []),
        (
            {"task_acks_late": True, "task_acks_on_failure_or_timeout": False},
            [],
            ["acks_on_timeout of job"],
        ),
        ({"task": {"Request": Bypassing}}, [], ["the Request class Bypassing"]),
    ],
)
def test_what_is_refused_or_differs_is_named(settings, refused, differing):
    app = celery_app(**settings)
    found = features.refusals(app), features.differences(app)
    assert [[line.partition(":")[0] for line in lines] for lines in found] == [refused, differing]


def test_settings_are_read_after_the_modules_of_the_tasks():
    app = celery_app()
    app.loader.on_worker_init = lambda: app.conf.update(task_default_queue="late")
    assert list(CeleryApp(app, with_tasks=True).router.queues) == ["late"]


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_a_tasks_options_are_taken():
    options = {"rate_limit": "4/s", "time_limit": 9, "acks_late": True, "ignore_result": True}
    app = celery_app(options | {"queue": Queue("slow"), "send_events": False})
    task = CeleryApp(app, with_tasks=True).tasks["job"]
    assert (task.options, task.policy.sends_events) == ({"queue": "slow", **options}, False)


def test_values_need_only_the_types_that_celery_needs():
    settings = {"worker_pool_restarts": 1, "task_ignore_result": "True"}
    app = CeleryApp(celery_app(worker_prefetch_multiplier="1", **settings), with_tasks=True)
    assert [getattr(app.conf, name) for name in settings] == [True, True]
    assert app.conf.worker_prefetch_multiplier == 1
