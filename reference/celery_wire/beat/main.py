"""From an app to a running beat."""

import select
import signal
from collections.abc import Callable

from celery_wire.beat.base import Beat, BeatOptions
from celery_wire.beat.scheduler import NativeBeat
from celery_wire.beat.signals import Signals
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError


def beat_of(app: App, options: BeatOptions) -> Beat:
    """An app that stands in for a Celery app makes its own."""
    make: Callable[[BeatOptions], Beat] | None = getattr(app, "make_beat", None)
    if make:
        return make(options)
    if options.scheduler or options.remote_control:
        raise ConfigurationError("--scheduler and --enable-remote-control are for Celery apps")
    app.import_tasks()
    return NativeBeat(app)


def run_beat(beat: Beat) -> None:
    """Send periodic tasks until SIGTERM or SIGINT. Call it from the main thread."""
    with Signals() as signals:
        try:
            while not set(signals.take()) - {signal.SIGCHLD}:
                beat.work()
                select.select([signals], [], [], max(beat.seconds_to_work(), 0))
        finally:
            beat.close()
