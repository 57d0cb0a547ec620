"""The application: its settings, its tasks, and its connections."""

import inspect
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cached_property
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from msgspec import structs

from celery_wire.backends import Backend, open_backend
from celery_wire.backends.base import Chords
from celery_wire.brokers import Broker, open_broker
from celery_wire.client.canvas import Signature, read_signature
from celery_wire.client.control import Control
from celery_wire.client.custom_commands import CommandRegistrar, CustomCommand
from celery_wire.client.events import Events
from celery_wire.client.group_result import GroupResult
from celery_wire.client.hooks import Hook
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.task import AsyncTask, Task
from celery_wire.client.task_options import TaskOptions, check_task_options
from celery_wire.client.waiting import in_thread
from celery_wire.client.workflows import Workflows
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.events.messages import Clock
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.options import MessageBuilder, SendOptions
from celery_wire.protocol.routing import Router, Send
from celery_wire.protocol.schedules import crontab
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import read_task
from celery_wire.protocol.workflows.chords import Saved
from celery_wire.protocol.workflows.steps import ACCUMULATE
from celery_wire.settings import check_names, load_settings

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class _BindingDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
    ) -> AsyncTask[P, R]: ...
    @overload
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
        self.on_worker_ready: Hook[[]] = Hook()
        self.on_worker_stop: Hook[[]] = Hook()
        self.on_process_start: Hook[[]] = Hook()
        self.on_process_stop: Hook[[]] = Hook()
        self.before_task: Hook[[Request]] = Hook()
        # With the exception that ended the attempt, if any.
        self.after_task: Hook[[Request, BaseException | None]] = Hook()
        # In a pool process, its number from 1. A process that replaces another takes its number.
        self.process_index = 0
        self.workflows = Workflows(self)
        self.periodic: list[tuple[str, dict[str, Any]]] = []
        self.clock = Clock()
        self._send_options: dict[str, Mapping[str, Any]] = {}
        self._request: ContextVar[Request | None] = ContextVar("request", default=None)
        self.task(name=ACCUMULATE, acks_late=True)(_accumulate)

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

    def require_chords(self) -> Chords:
        if self.backend is None or self.backend.chords is None:
            has = self.backend.location if self.backend else "none"
            raise ConfigurationError(
                f"chords and saved groups need a Redis result backend, and this app has {has}"
            )
        return self.backend.chords

    @property
    def user_tasks(self) -> dict[str, Task[..., Any]]:
        return {name: task for name, task in self.tasks.items() if not name.startswith("celery.")}

    @cached_property
    def message_builder(self) -> MessageBuilder:
        conf, origin = self.conf, f"gen{os.getpid()}@{socket.gethostname()}"
        return MessageBuilder(
            self.router,
            origin,
            conf.task_protocol,
            conf.task_serializer,
            conf.task_compression,
            self._send_options,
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
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> AsyncTask[P, R]: ...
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
            kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
            self.tasks[name] = kind(self, function, name, bind, options)
            self._send_options[name] = self.tasks[name].send_options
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
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        if options.get("link") or options.get("link_error"):
            return self.signature(name, args, kwargs).apply_async(**options)
        return self.send_many(name, [(args, kwargs)], **options)[0]

    def send_many(
        self,
        name: str,
        calls: Iterable[tuple[Sequence[Any], Mapping[str, Any]]],
        **options: Unpack[SendOptions],
    ) -> list[AsyncResult[Any]]:
        """Send one task for each (args, kwargs). When this returns, the broker has them all."""
        check_names("send option", options, SendOptions.__annotations__)
        if options.get("link") or options.get("link_error"):
            raise ConfigurationError("to link callbacks to many tasks, send them as a group")
        parent = self.current_request or Request()
        composed = self.message_builder.build_many(
            name,
            ((str(uuid.uuid4()), args, kwargs) for args, kwargs in calls),
            options,
            time.time(),
            root_id=parent.root_id,
            parent_id=parent.id,
            reply_to=self.backend.reply_to() if self.backend else None,
        )
        tasks = [task for task, _ in composed]
        if len(tasks) > 1 and options.get("task_id"):
            raise ConfigurationError("tasks that are sent together cannot share a task_id")
        self.publish(tasks, [send for _, send in composed])
        return [AsyncResult(self, task.id, bool(task.ignore_result)) for task in tasks]

    async def asend_task(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        return await in_thread(self.send_task, name, args, kwargs, **options)

    def publish(self, tasks: Sequence[TaskMessage], sends: Sequence[Send]) -> None:
        self.broker.publish(sends)
        if parent := self.current_request:
            parent.children.extend(task.id for task in tasks)
        if self.conf.task_send_sent_event:
            for task, send in zip(tasks, sends, strict=True):
                self.events.task_sent(task, send.route)

    def signature(
        self,
        task: str | Signature | Mapping[str, Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        immutable: bool = False,
        **options: Unpack[SendOptions],
    ) -> Signature:
        """A signature by a task's name, or from one that came as an argument."""
        if isinstance(task, str):
            return Signature(task, args, kwargs, None, immutable, self).set(**options)
        signature = task if isinstance(task, Signature) else read_signature(task, self)
        return signature.clone(args, kwargs).set(immutable or None, **options)

    def add_periodic_task(
        self,
        schedule: float | timedelta | str | crontab,
        signature: Signature,
        name: str | None = None,
        catch_up: bool = True,
    ) -> None:
        fields = {"task": signature, "schedule": schedule, "catch_up": catch_up}
        self.periodic.append((name or repr(signature), fields))

    def check_beat(self) -> None:
        """Raises ConfigurationError if periodic tasks would not be sent as the app means them."""

    def restore_group(self, group_id: str) -> GroupResult | None:
        """The group that `GroupResult.save` stored, if any."""
        saved = self.require_chords().restore_group(group_id)
        return (
            GroupResult(self, group_id, [*map(self.restored, saved.members or ())])
            if saved
            else None
        )

    def restored(self, saved: Saved) -> AsyncResult[Any] | GroupResult:
        if saved.members is None:
            return AsyncResult(self, saved.id)
        return GroupResult(self, saved.id, [*map(self.restored, saved.members)])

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


def _accumulate(*args: Any, index: int | None = None) -> Any:
    return args if index is None else args[index]
