"""The choices for one run of a worker that are not settings of its app."""

import signal

from msgspec import Struct

from celery_wire.protocol.events.messages import HEARTBEAT_INTERVAL


class WorkerOptions(Struct, frozen=True):
    """A Celery app gets these from Celery's command line, environment and settings."""

    heartbeat_interval: float = HEARTBEAT_INTERVAL
    sends_heartbeats: bool = True
    # Whether it trades revoked ids with the other workers as it starts.
    says_hello: bool = True
    takes_commands: bool = True
    cold_signals: tuple[int, ...] = (signal.SIGQUIT,)
    # Once one of these has asked for a warm shutdown, the next makes it cold.
    escalating_signals: tuple[int, ...] = (signal.SIGTERM, signal.SIGINT)
    # Seconds that running tasks get to end in a cold shutdown.
    cold_shutdown_delay: float = 0.0
    # Whether a cold shutdown then also waits for at-most-once tasks, until a further signal.
    cold_shutdown_spares: bool = False
    # Whether tasks and hooks all run in the process that was started, and the main loop in a fork.
    uses_app_process: bool = False
    # Lines for the banner, on what differs from Celery's worker.
    differences: tuple[str, ...] = ()
