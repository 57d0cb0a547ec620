"""The methods that a task's base class can override, to hear how each attempt goes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Struct

from celery_wire.errors import ConfigurationError

_NAMES = "before_start", "on_success", "on_failure", "on_retry", "after_return"
Args = Sequence[Any]
Kwargs = Mapping[str, Any]


class ExceptionInfo(Struct, frozen=True):
    """The `einfo` of a handler."""

    exception: BaseException
    traceback: str

    @property
    def type(self) -> type[BaseException]:
        """The exception's class."""
        return type(self.exception)

    def __str__(self) -> str:
        return self.traceback


class Handlers:
    """They run where the task does, before its result is stored, and have Celery's parameters."""

    has_handlers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [name for name in _NAMES if getattr(cls, name) is not getattr(Handlers, name)]
        cls.has_handlers = bool(own)
        for name in own:
            if inspect.iscoroutinefunction(getattr(cls, name)):
                raise ConfigurationError(
                    f"{cls.__name__}.{name} cannot be `async def`: use the hook app.after_task"
                )

    def before_start(self, task_id: str, args: Args, kwargs: Kwargs) -> None:
        """Called before each attempt. An exception fails the task."""

    def on_success(self, retval: Any, task_id: str, args: Args, kwargs: Kwargs) -> None:
        """Called when the task has returned. An exception is logged, as in the handlers below."""

    def on_failure(
        self, exc: BaseException, task_id: str, args: Args, kwargs: Kwargs, einfo: ExceptionInfo
    ) -> None:
        """Called when the task has raised an exception, and will not be retried."""

    def on_retry(
        self, exc: BaseException, task_id: str, args: Args, kwargs: Kwargs, einfo: ExceptionInfo
    ) -> None:
        """Called when an attempt has ended with a retry."""

    def after_return(
        self,
        status: str,
        retval: Any,
        task_id: str,
        args: Args,
        kwargs: Kwargs,
        einfo: ExceptionInfo | None,
    ) -> None:
        """Called after `on_success` or `on_failure`."""
