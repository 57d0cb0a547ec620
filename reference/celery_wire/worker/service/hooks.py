"""The app's worker hooks and custom control commands, as calls in the service child."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from msgspec import structs

from celery_wire.client.app import App
from celery_wire.client.worker_context import WorkerContext
from celery_wire.errors import CeleryWireError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.control import commands
from celery_wire.protocol.text import brief

WORKER_READY, WORKER_STOP, CUSTOM_COMMAND = "worker_ready", "worker_stop", "custom_command"
# Only the app's process gets this call, as any other is forked anew.
LOAD_MODULE = "load_module"


def hooks_of(app: App, hostname: str) -> dict[str, Callable[..., Any]]:
    return {
        WORKER_READY: app.on_worker_ready.notify,
        WORKER_STOP: app.on_worker_stop.notify,
        CUSTOM_COMMAND: partial(_run_command, WorkerContext(app, hostname)),
    }


def import_module(name: str, reload: bool) -> ModuleType:
    loaded = sys.modules.get(name)
    try:
        return importlib.reload(loaded) if loaded and reload else importlib.import_module(name)
    except SystemExit as error:
        raise ImportError(f"importing {name} raised {error!r}") from None


def _run_command(context: WorkerContext, name: str, given: Any, serializer: str) -> bytes:
    """The reply's value, encoded, so that none of the app's objects reaches the main process."""
    command = context.app.commands[name]
    try:
        arguments = commands.read_arguments(name, given, command.arguments)
        value = command.function(context, **structs.asdict(arguments))
    except (Exception, SystemExit) as error:  # A command's fault is for its caller to hear of.
        raise CommandFailed(brief(error)) from None
    try:
        return encoding.dumps(value, serializer)
    except EncodeError as error:
        return encoding.dumps({"error": f"the reply could not be sent: {error}"}, serializer)


class CommandFailed(CeleryWireError):
    """A custom command has raised. The text is that error's repr."""
