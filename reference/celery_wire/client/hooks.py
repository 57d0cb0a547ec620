"""Hooks: an application's functions that a worker calls as it starts, stops and runs tasks."""

import inspect
import logging
from collections.abc import Callable
from typing import Any, Generic, ParamSpec

from celery_wire.errors import ConfigurationError

logger = logging.getLogger(__name__)

P = ParamSpec("P")


class Hook(Generic[P]):
    """A decorator that collects functions. They are called in the order of their definition."""

    def __init__(self) -> None:
        self.functions: list[Callable[P, Any]] = []

    def __call__(self, function: Callable[P, Any]) -> Callable[P, Any]:
        if inspect.iscoroutinefunction(function):
            raise ConfigurationError(f"the hook {function.__name__} cannot be `async def`")
        self.functions.append(function)
        return function

    def call(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call each function. An exception skips the rest, and reaches the caller."""
        for function in self.functions:
            function(*args, **kwargs)

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call each function. An exception is logged, and the rest are still called."""
        for function in self.functions:
            try:
                function(*args, **kwargs)
            except Exception:
                logger.exception("The hook %r failed", function)
