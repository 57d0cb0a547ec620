"""The options -A, --broker and --result-backend, which choose the app that a command acts on."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click
from msgspec import Struct, structs

from celery_wire.cli.app_loader import default_celery_app, find_app
from celery_wire.client.app import App

_PER_COMMAND = ("app", "broker", "result_backend")
# For a Celery app, Celery's command takes its URLs from these too.
_SHORT_VARIABLES = {"CELERY_BROKER_URL": "BROKER_URL", "CELERY_RESULT_BACKEND": "RESULT_BACKEND"}


class AppOptions(Struct, frozen=True):
    """The options that come before a command's name."""

    app: str | None
    broker: str | None
    result_backend: str | None
    no_color: bool = False
    quiet: bool = False

    @property
    def environment(self) -> dict[str, str]:
        """The URLs that were given, as Celery's environment variables."""
        urls = {"CELERY_BROKER_URL": self.broker, "CELERY_RESULT_BACKEND": self.result_backend}
        return {name: url for name, url in urls.items() if url}

    def with_options(self, options: dict[str, Any]) -> "AppOptions":
        """Remove those that can follow the command's name from `options`, and take them in."""
        given = {name: value for name in _PER_COMMAND if (value := options.pop(name))}
        return structs.replace(self, **given)

    def find(self, needs_tasks: bool) -> Any:
        """Import the app, which is ours or Celery's. None if there is none to import."""
        os.environ.update(self.environment)  # Only these override a Celery app's URLs.
        location = self.app
        if needs_tasks or not self.broker:
            location = location or os.environ.get("CELERY_APP")
        if needs_tasks:
            location = location or os.environ.get("APP")
        if location:
            app = find_app(location)
        elif needs_tasks and (
            os.environ.get("CELERY_CONFIG_MODULE") or os.path.exists("celeryconfig.py")
        ):
            app = default_celery_app()
        else:
            return None
        for variable, short in _SHORT_VARIABLES.items() if not isinstance(app, App) else ():
            if variable not in self.environment and (url := os.environ.get(short)):
                os.environ[variable] = url
        return app

    def load(self, needs_tasks: bool = False) -> App:
        """Import the app, or make an empty one without -A, and apply the URLs."""
        found = self.find(needs_tasks)
        if found is None and needs_tasks:
            raise click.UsageError("name the app with -A, as in: celery-wire -A proj worker")
        app = App() if found is None else found
        if not isinstance(app, App):
            from celery_wire.compat.celery.app import CeleryApp

            return CeleryApp(app, needs_tasks)
        app.import_tasks()  # First, as those modules can change the settings.
        urls = {"broker_url": self.broker, "result_backend": self.result_backend}
        app.override(**{name: url for name, url in urls.items() if url})
        return app


def app_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the three options. They can come before the command's name, or after it."""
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
        given = click.get_current_context().obj.with_options(options)
        with given.load(needs_tasks) as app:
            command(app, **options)

    return app_options(load_and_run)


with_users_app = functools.partial(with_app, needs_tasks=True)


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
