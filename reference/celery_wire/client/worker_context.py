"""What a custom control or inspect command is told about the worker that runs it."""

from msgspec import Struct

from celery_wire.client.app import App


class WorkerContext(Struct, frozen=True):
    """The first argument of a custom command."""

    app: App
    """The worker's app."""
    hostname: str
    """The worker's name."""
