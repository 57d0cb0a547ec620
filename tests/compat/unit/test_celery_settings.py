"""What we take from a Celery app, what we name as ignored, and what we refuse."""

import pytest
from celery import Celery, _state, bootsteps
from kombu import Queue

from celery_wire import ConfigurationError
from celery_wire.compat.celery import CeleryApp, conf


@pytest.fixture(autouse=True)
def keep_celerys_current_app(monkeypatch):
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)


def job():
    pass


def celery_app(task=None, **settings):
    """Nothing connects to its broker."""
    app = Celery("shop", broker="redis://broker.invalid", set_as_current=False)
    app.conf.update(settings)
    app.task(name="job", shared=False, **task or {})(job)
    return app


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"accept_content": ["json", "pickle"]}, "accept_content"),
        ({"task_serializer": "yaml"}, "task_serializer"),
        ({"task": {"serializer": "pickle"}}, "the serializer of job"),
        ({"task_compression": "zstd"}, "task_compression"),
        ({"worker_pool": "eventlet"}, "worker_pool"),
        ({"task_acks_on_failure_or_timeout": False}, "task_acks_on_failure_or_timeout"),
        ({"task": {"acks_late": True, "acks_on_timeout": False}}, "acks_on_timeout of job"),
        ({"task": {"Strategy": "batches:strategy"}}, "the Strategy of job"),
    ],
)
def test_an_unsafe_setting_is_refused_by_name(settings, named):
    with pytest.raises(ConfigurationError, match=named):
        CeleryApp(celery_app(**settings), with_tasks=True)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({}, []),
        ({"task_track_started": True, "broker_connection_retry_on_startup": True}, []),
        ({"worker_prefetch_multiplier": 1}, []),
        ({"worker_prefetch_multiplier": 0}, ["worker_prefetch_multiplier"]),
        ({"worker_state_db": "state"}, ["worker_state_db"]),
        ({"task": {"Request": "shop:Request"}}, ["the Request class of job"]),
    ],
)
def test_an_ignored_setting_is_named(settings, named):
    ignored = conf.ignored_settings(celery_app(**settings))
    # Signals belong to the process, and so to other tests too.
    assert [name for name in ignored if not name.startswith("the signal")] == named


def test_bootsteps_are_named():
    app = celery_app()
    app.steps["worker"].add(bootsteps.Step)
    assert "the app's bootsteps" in conf.ignored_settings(app)


def test_settings_are_read_after_the_modules_of_the_tasks():
    app = celery_app()
    app.loader.on_worker_init = lambda: app.conf.update(task_default_queue="late")
    assert list(CeleryApp(app, with_tasks=True).router.queues) == ["late"]


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_a_tasks_options_are_taken():
    options = {"rate_limit": "4/s", "time_limit": 9, "acks_late": True, "ignore_result": True}
    app = CeleryApp(celery_app(options | {"queue": Queue("slow")}), with_tasks=True)
    assert app.tasks["job"].options == {"name": "job", "queue": "slow", **options}
