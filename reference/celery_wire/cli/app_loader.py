"""Finding the app that -A names: ours, or Celery's."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import click

from celery_wire.client.app import App

_USUAL_NAMES = "app", "celery"


def find_app(location: str) -> object:
    """Import the app at MODULE or MODULE:NAME. docs/worker.md gives the order of the search."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module_name, _, attribute = location.partition(":")
    if "/" in module_name or (module_name.endswith(".py") and os.path.isfile(module_name)):
        meant = os.path.normpath(module_name).removesuffix(".py")
        folder, name = os.path.split(meant)
        how = (
            f"--workdir {folder} -A {name}"
            if meant.startswith(("/", ".."))
            else f"-A {meant.replace('/', '.')}"
        )
        raise click.UsageError(f"-A takes a module's name, not a path: use {how}")
    module = _import(module_name)
    if module is None and not attribute and "." in module_name:
        module_name, _, attribute = module_name.rpartition(".")
        module = _import(module_name)
    if module is None:
        raise click.UsageError(f"there is no module {module_name!r} in this folder or on the path")
    if attribute:
        if not _is_app(app := _named(module, attribute)):
            raise click.UsageError(
                f"{module_name} has no celery.Celery or celery_wire.App called {attribute!r}"
            )
        return app
    found = _apps_in(module, _USUAL_NAMES)
    if not found and hasattr(module, "__path__") and (inner := _import(f"{module_name}.celery")):
        found = _apps_in(inner, _USUAL_NAMES) or _apps_in(inner, list(vars(inner)))
    if not (found := found or _apps_in(module, list(vars(module)))):
        raise click.UsageError(f"{module_name} holds no celery_wire.App or celery.Celery")
    if len(found) > 1:
        raise click.UsageError(f"choose one app with -A: {', '.join(sorted(found.values()))}")
    return next(iter(found))


def default_celery_app() -> object:
    """The app that Celery's command uses without -A, which reads the module `celeryconfig`."""
    sys.path.insert(0, os.getcwd())
    if not (celery := _import("celery")):
        raise click.UsageError("name the app with -A, or install Celery to use its configuration")
    return celery.current_app._get_current_object()


def _import(name: str) -> ModuleType | None:
    """None if the module itself is missing. An error inside it is raised with its own traceback."""
    if not all(name.split(".")):
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _apps_in(module: ModuleType, names: Sequence[str]) -> dict[object, str]:
    values = {
        name: _named(module, name) if name in _USUAL_NAMES else vars(module).get(name)
        for name in reversed(names)
    }
    return {app: f"{module.__name__}:{name}" for name, app in values.items() if _is_app(app)}


def _named(module: ModuleType, name: str) -> object:
    """As for Celery, it can be made lazily, or be a proxy such as `celery.current_app`."""
    value: Any = getattr(module, name, None)
    if hasattr(type(value), "_get_current_object"):
        with suppress(RuntimeError):  # Flask's proxies have no object outside a request.
            return value._get_current_object()
    return value


def _is_app(value: object) -> bool:
    """Checks the base classes, so that it neither imports Celery nor evaluates a lazy proxy."""
    ancestry = type(value).__mro__
    return App in ancestry or ("celery.app.base", "Celery") in [
        (kind.__module__, kind.__name__) for kind in ancestry
    ]
