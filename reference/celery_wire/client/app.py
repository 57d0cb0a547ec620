"""The application: its settings, its tasks, and its connections."""

import inspect
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from msgspec import structs

from celery_wire.backends import Backend, open_backend
from celery_wire.brokers import Broker, open_broker
from celery_wire.client.control import Control
from celery_wire.client.custom_commands import CommandRegistrar, CustomCommand
from celery_wire.client.events import Events
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.task import Task
from celery_wire.client.task_options import TaskOptions, check_task_options
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.events import Clock
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.options import Composer, SendOptions
from celery_wire.protocol.routing import Router
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import read_task
from celery_wire.settings import check_names, load_settings

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class _BindingDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> Task[P, R]: ...


class App:
    """Nothing connects until it is needed. An app can be shared by threads and across a fork."""

    def __init__(
        self,
        main: str | None = None,
        broker: str | None = None,
        backend: str | None = None,
        **settings: Any,
    ) -> None:
        self.main = main
        self.conf = load_settings({"broker_url": broker, "result_backend": backend, **settings})
        self.tasks: dict[str, Task[..., Any]] = {}
        self.router = Router(
            self.conf.task_queues, self.conf.task_routes, self.conf.task_default_queue
        )
        self.limits = self.conf.limits
        self.commands: dict[str, CustomCommand] = {}
        self.control_command = CommandRegistrar("control", self.commands)
        self.inspect_command = CommandRegistrar("inspect", self.commands)
        self.control = Control(self)
        self.events = Events(self)
        self.clock = Clock()
        self._request: ContextVar[Request | None] = ContextVar("request", default=None)

    def __repr__(self) -> str:
        return f"<App {self.main}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def broker(self) -> Broker:
        return self._first("broker", open_broker(self.conf))

    @cached_property
    def backend(self) -> Backend | None:
        return self._first("backend", open_backend(self.conf, lambda: self.broker))

    def _first(self, name: str, candidate: R) -> R:
        # From Python 3.12 cached_property has no lock, and each rpc backend has its own queue.
        kept: R = vars(self).setdefault(name, candidate)
        return kept

    def require_backend(self) -> Backend:
        if self.backend is None:
            raise ConfigurationError(
                "results need a backend: pass backend=URL, or set CELERY_RESULT_BACKEND"
            )
        return self.backend

    @cached_property
    def composer(self) -> Composer:
        conf, origin = self.conf, f"gen{os.getpid()}@{socket.gethostname()}"
        return Composer(
            self.router, origin, conf.task_protocol, conf.task_serializer, conf.task_compression
        )

    @property
    def queue_names(self) -> list[str]:
        """Every queue that the settings or the tasks name."""
        options = [*self.conf.task_routes.values(), *(t.options for t in self.tasks.values())]
        routed = [
            self.router.route({"queue": o["queue"]}).routing_key for o in options if "queue" in o
        ]
        return sorted({self.conf.task_default_queue, *self.router.queues, *routed})

    def override(self, **settings: Any) -> None:
        """Replace the URLs or the worker's settings, as a command line does."""
        if settings:
            self.close()
            self.conf = structs.replace(self.conf, **settings)
            for name in ("backend", "broker"):
                vars(self).pop(name, None)

    def close(self) -> None:
        """Close this process's connections. They open again if they are needed."""
        for name in ("backend", "broker"):
            if opened := vars(self).get(name):
                opened.close()

    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(
        self, /, *, bind: Literal[True], **options: Unpack[TaskOptions]
    ) -> _BindingDecorator: ...
    @overload
    def task(
        self, /, *, bind: Literal[False] = False, **options: Unpack[TaskOptions]
    ) -> _Decorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        bind: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Register a function as a task. With `bind`, its first argument is the task itself."""
        check_task_options(options)

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            module = function.__module__
            module = self.main or module if module == "__main__" else module
            name = options.get("name") or f"{module}.{function.__name__}"
            if inspect.iscoroutinefunction(function):
                raise ConfigurationError(f"task {name} is `async def`, which is not supported")
            self.tasks[name] = Task(self, function, name, bind, options)
            return self.tasks[name]

        return register(function) if function else register

    def send_task(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """Send a task by name. When this returns, the broker has it."""
        check_names("send option", options, SendOptions.__annotations__)
        parent = self.current_request or Request()
        ignored = bool(options.get("ignore_result"))
        task, send = self.composer.compose(
            str(uuid.uuid4()),
            name,
            () if args is None else args,
            {} if kwargs is None else kwargs,
            options,
            time.time(),
            root_id=parent.root_id,
            parent_id=parent.id,
            reply_to=self.backend.reply_to() if self.backend and not ignored else None,
        )
        self.broker.publish([send])
        parent.children.append(task.id)
        if self.conf.task_send_sent_event:
            self.events.task_sent(task, send.route)
        return AsyncResult(self, task.id, ignored)

    def AsyncResult(self, task_id: str) -> AsyncResult[Any]:
        return AsyncResult(self, task_id)

    @property
    def current_request(self) -> Request | None:
        return self._request.get()

    @contextmanager
    def running(self, request: Request) -> Iterator[None]:
        token = self._request.set(request)
        try:
            yield
        finally:
            self._request.reset(token)

    def read(self, delivery: Delivery) -> TaskMessage:
        return read_task(delivery.message, self.limits)
