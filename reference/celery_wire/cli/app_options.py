"""The options -A, --broker and --result-backend, which choose the app that a command acts on."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click
from msgspec import Struct, structs

from celery_wire.cli.app_loader import find_app
from celery_wire.client.app import App


class AppOptions(Struct, frozen=True):
    """The values of -A, --broker and --result-backend."""

    app: str | None
    broker: str | None
    result_backend: str | None

    @property
    def environment(self) -> dict[str, str]:
        """The URLs that were given, as Celery's environment variables."""
        urls = {"CELERY_BROKER_URL": self.broker, "CELERY_RESULT_BACKEND": self.result_backend}
        return {name: url for name, url in urls.items() if url}

    def with_options(self, options: dict[str, Any]) -> "AppOptions":
        """Remove these three from a command's `options`, and return a copy that has them."""
        given = {name: value for name in self.__struct_fields__ if (value := options.pop(name))}
        return structs.replace(self, **given)

    def load(self, needs_tasks: bool = False) -> App:
        """Import the app, or make an empty one without -A, and apply the URLs."""
        if needs_tasks and not self.app:
            raise click.UsageError("name the app with -A, as in: celery-wire -A proj worker")
        os.environ.update(self.environment)  # Only these override a Celery app's URLs.
        app = find_app(self.app) if self.app else App()
        if not isinstance(app, App):
            from celery_wire.compat.celery import CeleryApp

            return CeleryApp(app, needs_tasks)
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
