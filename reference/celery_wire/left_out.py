"""Celery's names that this library does not have. Using one says what to do instead."""

from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


class _Advice:
    """Unlike `__getattr__`, it neither slows other attributes nor hides typos from mypy."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError(self._text)


def left_out(**advice: str) -> Callable[[C], C]:
    """A class decorator: reading one of these attributes raises AttributeError with its advice."""

    def decorate(kind: C) -> C:
        for name, text in advice.items():
            setattr(kind, name, _Advice(f"{kind.__name__} has no {name}: {text}"))
        return kind

    return decorate


_HOOKS = "use the app's hooks, such as app.before_task and app.on_process_start"
_SIGNATURE = "use app.signature(...)"
NO_WORKFLOWS = (
    "apply runs a single task of this app. For a workflow, use celery_wire.testing.in_process"
)
EXPORTS = {
    "Celery": "use App, or run your Celery app unchanged with `celery-wire -A proj worker`",
    "current_app": "import your app, or use self.app in a bound task",
    "current_task": "use bind=True, or app.current_request",
    "signature": _SIGNATURE,
    "subtask": _SIGNATURE,
    "maybe_signature": _SIGNATURE,
    "chunks": "use task.chunks(...)",
    "xmap": "use task.map(...)",
    "xstarmap": "use task.starmap(...)",
    "signals": _HOOKS,
    "bootsteps": _HOOKS,
    "states": 'a state is a string, such as "SUCCESS"',
    "exceptions": "import each exception from celery_wire itself",
    "schedules": "import crontab from celery_wire itself",
    "result": "import AsyncResult and GroupResult from celery_wire itself",
    "canvas": "import chain, chord and group from celery_wire itself",
    "utils": "for a task's logger, use logging.getLogger(__name__)",
    "uuid": "use str(uuid.uuid4())",
}


class ModuleAdvice:
    """For `from celery_wire.exceptions import ...`, which never calls the package's `__getattr__`.

    As the last of `sys.meta_path`, it is asked only for a module that does not exist.
    """

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        package, _, name = fullname.partition(".")
        if package == "celery_wire" and name in EXPORTS:
            raise ModuleNotFoundError(f"celery_wire has no {name}: {EXPORTS[name]}", name=fullname)


_ALWAYS_ON = "remove it, as this is always on"
_EAGER = "use celery_wire.testing.in_process, or task.apply"
_IN_THE_URL = "put TLS options in the URL"
_RECONNECTS = (
    "remove it. A worker always reconnects, and broker_startup_timeout limits its first try"
)
_LOGS = "configure the logging module, or pass --log-format to the worker"
SETTINGS = {
    "task_always_eager": _EAGER,
    "task_eager_propagates": _EAGER,
    "task_store_eager_result": _EAGER,
    "imports": "use include",
    "enable_utc": _ALWAYS_ON,
    "task_reject_on_worker_lost": _ALWAYS_ON,
    "task_create_missing_queues": _ALWAYS_ON,
    "broker_transport_options": "use visibility_timeout, broker_key_prefix and the redis_ settings",
    "result_backend_transport_options": "use result_key_prefix, and options in the URL",
    "broker_use_ssl": _IN_THE_URL,
    "redis_backend_use_ssl": _IN_THE_URL,
    "broker_connection_retry": _RECONNECTS,
    "broker_connection_retry_on_startup": _RECONNECTS,
    "broker_connection_max_retries": _RECONNECTS,
    "broker_connection_timeout": "use broker_timeout",
    "broker_pool_limit": "remove it, as a process opens only the connections that it needs",
    "result_accept_content": "use accept_content, which also covers results",
    "task_annotations": "give the options to @app.task, or to a base class",
    "task_default_rate_limit": "set rate_limit in a base class, and pass that as App(task_cls=...)",
    "task_default_exchange": "use task_routes and task_queues",
    "task_default_routing_key": "use task_routes and task_queues",
    "task_default_priority": "use task_routes, or the task option priority",
    "task_queue_max_priority": "use Queue(name, max_priority=...) in task_queues",
    "beat_scheduler": "remove it, as beat keeps its state on the broker",
    "beat_schedule_filename": "remove it, as beat keeps its state on the broker",
    "worker_hijack_root_logger": _LOGS,
    "worker_log_format": _LOGS,
    "worker_task_log_format": _LOGS,
}

OPTIONS = {
    "shared": "remove it, as a task belongs to one app unless it is a shared_task",
    "typing": "remove it, as a call is always checked against the function's parameters",
    "pydantic": "remove it, as models are rebuilt from the annotations",
    "reject_on_worker_lost": _ALWAYS_ON,
    "throws": "catch the exception in the task",
    "retry": "remove it. A send that fails raises BrokerUnavailable, which you can catch",
    "retry_policy": "remove it. A send that fails raises BrokerUnavailable, which you can catch",
    "connection": "remove it, as the app keeps its own connection",
    "producer": "remove it, as the app keeps its own connection",
}
