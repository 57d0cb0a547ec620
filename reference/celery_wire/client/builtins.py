"""The tasks that every app has, under Celery's names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from celery_wire.client.base_app import BaseApp
from celery_wire.client.hooks import run_beside_hooks
from celery_wire.errors import NotRegistered
from celery_wire.protocol.workflows.steps import ACCUMULATE, MAP, STARMAP


def builtin_tasks(app: BaseApp) -> dict[str, Callable[..., Any]]:
    def starmap(task: Mapping[str, Any], it: Sequence[Sequence[Any]]) -> list[Any]:
        if (called := app.tasks.get(task["task"])) is None:
            raise NotRegistered(task["task"])
        values = []
        for given in it:
            args, kwargs = called.annotations.arguments(given, {})
            if inspect.iscoroutine(value := called(*args, **kwargs)):
                value = run_beside_hooks(value)
            values.append(value)
        return values

    def map_(task: Mapping[str, Any], it: Sequence[Any]) -> list[Any]:
        return starmap(task, [[item] for item in it])

    return {ACCUMULATE: _accumulate, MAP: map_, STARMAP: starmap}


def _accumulate(*args: Any, index: int | None = None) -> Any:
    """The argument at `index`, or all arguments (FLOW-036)."""
    return args if index is None else args[index]
