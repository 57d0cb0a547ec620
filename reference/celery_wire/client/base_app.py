"""The part of an app that the rest of the client depends on."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

from msgspec import structs

from celery_wire.backends import Backend, open_backend
from celery_wire.backends.base import Chords
from celery_wire.brokers import Broker, open_broker
from celery_wire.client.annotations import Annotations
from celery_wire.client.hooks import Hook
from celery_wire.client.request import Request
from celery_wire.client.task_options import TaskOptions
from celery_wire.contexts import contextmanager
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.encoding import SERIALIZERS
from celery_wire.protocol.events.messages import Clock
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.options import MessageBuilder
from celery_wire.protocol.routing import Router
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import read_task
from celery_wire.settings import Settings

R = TypeVar("R")


class RegisteredTask(Protocol):
    """What the modules that `Task` imports need of a task."""

    name: str
    options: TaskOptions
    annotations: Annotations

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def apply(self, *args: Any, **kwargs: Any) -> Any: ...


class BaseApp:
    """An app's settings, connections and task registry, and the request that is running.

    Results, signatures, control and events use only this much of an app. `Producer` adds the
    methods that create those objects, and `App` adds the decorators.
    """

    conf: Settings
    """The settings, read-only."""

    def __init__(self, main: str | None, conf: Settings) -> None:
        self.main = main
        """The app's name."""
        # Whether `testing.in_process` stands in for the broker and the backend.
        self._is_in_process = False
        self._use_settings(conf)
        self.clock = Clock()
        self.tasks: Mapping[str, RegisteredTask] = {}
        self._send_options: dict[str, Mapping[str, Any]] = {}
        # A task that calls another as a function adds a request to its own.
        self._requests: ContextVar[tuple[Request, ...]] = ContextVar("requests", default=())

        self.before_send: Hook[[Request, dict[str, Any]]] = Hook(can_be_async=False)
        """Gets each task that is about to be sent, and a dict of headers to change."""
        self.inherited_headers: set[str] = set()
        """The headers that a worker copies from a task to the steps that follow it."""
        self.before_task: Hook[[Request]] = Hook()
        """Called before each attempt. An exception fails the task."""
        self.after_task: Hook[[Request, BaseException | None]] = Hook()
        """Called after each attempt, with the exception that ended it, if any."""
        self.on_task_failure: Hook[[Request, BaseException]] = Hook(can_be_async=False)
        """Called when a task has raised an exception, and will not be retried."""
        self.around_task: Hook[[Request]] = Hook(can_be_async=False)
        """Returns a context manager, within which an attempt and all its other hooks run."""

    def _use_settings(self, conf: Settings) -> None:
        self.conf = conf
        self.limits = conf.limits
        self.router = Router(conf.task_queues, conf.task_routes, conf.task_default_queue)
        vars(self).pop("message_builder", None)
        for name in () if self._is_in_process else ("backend", "broker"):
            vars(self).pop(name, None)

    def __repr__(self) -> str:
        return f"<App {self.main}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def broker(self) -> Broker:
        """The broker. Raises ConfigurationError if its URL is missing or invalid."""
        return self._first("broker", open_broker(self.conf))

    @cached_property
    def backend(self) -> Backend | None:
        """The result backend, or None if the app has none."""
        return self._first("backend", open_backend(self.conf, lambda: self.broker))

    def _first(self, name: str, candidate: R) -> R:
        # From Python 3.12 cached_property has no lock, so two threads can each open one. All must
        # use the first, because each rpc backend has its own reply queue.
        kept: R = vars(self).setdefault(name, candidate)
        return kept

    def require_backend(self) -> Backend:
        """The result backend. Raises ConfigurationError if the app has none."""
        if self.backend is None:
            raise ConfigurationError(
                "results need a backend: pass backend=URL, or set CELERY_RESULT_BACKEND"
            )
        return self.backend

    def require_chords(self) -> Chords:
        """The backend's store for chords. Raises ConfigurationError if it has none (FLOW-051)."""
        if self.backend is None or self.backend.chords is None:
            has = self.backend.location if self.backend else "none"
            raise ConfigurationError(
                f"chords and saved groups need a Redis result backend, and this app has {has}"
            )
        return self.backend.chords

    @cached_property
    def message_builder(self) -> MessageBuilder:
        """Builds task messages with this app's routes and defaults."""
        conf, origin = self.conf, f"gen{os.getpid()}@{socket.gethostname()}"
        return MessageBuilder(
            self.router,
            origin,
            conf.task_protocol,
            conf.task_serializer,
            conf.task_compression,
            self._send_options,
            self.limits,
        )

    @property
    def queue_names(self) -> list[str]:
        """Every queue that the settings or the tasks name."""
        options = [*self.conf.task_routes.values(), *(t.options for t in self.tasks.values())]
        routes = [self.router.route({"queue": o["queue"]}) for o in options if "queue" in o]
        routed = [route.routing_key for route in routes if not route.exchange]
        # A broadcast queue has another name in each process.
        named = [name for name, queue in self.router.queues.items() if not queue.is_broadcast]
        return sorted({self.conf.task_default_queue, *named, *routed})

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

    @property
    def current_request(self) -> Request | None:
        """The request of the task that is running in this thread or coroutine, if any."""
        return requests[0] if (requests := self._requests.get()) else None

    @property
    def current_worker_request(self) -> Request | None:
        """As `current_request`, but within a task that is called as a function, its caller's."""
        return next((each for each in self._requests.get() if not each.called_directly), None)

    @contextmanager
    def running(self, request: Request) -> Iterator[None]:
        """Make `request` the current request within the block."""
        token = self._requests.set((request, *self._requests.get()))
        try:
            yield
        finally:
            self._requests.reset(token)

    def read(self, delivery: Delivery) -> TaskMessage:
        """Decode a delivery as a task message, within this app's limits."""
        return read_task(delivery.message, self.limits)

    def read_own(self, delivery: Delivery) -> TaskMessage:
        """As `read`, for a message that this app has built, in a format that it may not accept."""
        limits = structs.replace(self.limits, accept=frozenset(SERIALIZERS))
        return read_task(delivery.message, limits)
