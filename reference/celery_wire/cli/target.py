"""The app that a command acts on."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import click
from msgspec import Struct, structs

from celery_wire.client.app import App


class Target(Struct, frozen=True):
    app: str | None
    broker: str | None
    result_backend: str | None

    def load(self, needs_tasks: bool = False) -> App:
        if needs_tasks and not self.app:
            raise click.UsageError("name the app with -A, as in: celery-wire -A proj worker")
        app = find_app(self.app) if self.app else App()
        urls = {"broker_url": self.broker, "result_backend": self.result_backend}
        app.override(**{name: url for name, url in urls.items() if url})
        return app


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Options that may stand before the command's name, or after it."""
    for option in (
        click.option("--result-backend", metavar="URL", help="In place of the app's."),
        click.option("-b", "--broker", metavar="URL", help="In place of the app's."),
        click.option("-A", "--app", metavar="MODULE[:NAME]", help="Where the app is."),
    ):
        command = option(command)
    return command


def with_app(command: Callable[..., None], needs_tasks: bool = False) -> Callable[..., None]:
    """Pass the app as the command's first argument."""

    @functools.wraps(command)
    def load_and_run(**options: Any) -> None:
        given = {name: value for name in Target.__struct_fields__ if (value := options.pop(name))}
        target = structs.replace(click.get_current_context().obj, **given)
        with target.load(needs_tasks) as app:
            command(app, **options)

    return target_options(load_and_run)


with_users_app = functools.partial(with_app, needs_tasks=True)


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def find_app(location: str) -> App:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module_name, _, attribute = location.partition(":")
    module = _import(module_name)
    if module is None and not attribute and "." in module_name:
        module_name, _, attribute = module_name.rpartition(".")
        module = _import(module_name)
    if module is None:
        raise click.UsageError(f"there is no module {module_name!r} in this folder or on the path")
    if attribute:
        if not isinstance(app := getattr(module, attribute, None), App):
            raise click.UsageError(f"{module_name} has no celery_wire.App called {attribute!r}")
        return app
    found = _apps_in(module)
    if not found and hasattr(module, "__path__") and (inner := _import(f"{module_name}.celery")):
        found = _apps_in(inner)
    if not found:
        raise click.UsageError(f"{module_name} holds no celery_wire.App")
    if len(found) > 1:
        raise click.UsageError(f"choose one app with -A: {', '.join(found.values())}")
    return next(iter(found))


def _import(name: str) -> ModuleType | None:
    """None if the module itself is missing. A fault inside it keeps its own traceback."""
    if not all(name.split(".")):
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _apps_in(module: ModuleType) -> dict[App, str]:
    apps = {name: value for name, value in vars(module).items() if issubclass(type(value), App)}
    usual = {name: apps[name] for name in ("app", "celery") if name in apps}
    return {app: f"{module.__name__}:{name}" for name, app in (usual or apps).items()}
