"""The options by which a worker runs the tasks of one name."""

import inspect

from msgspec import Struct


class Policy(Struct, frozen=True):
    """What the app says of every task of one name. A message's own limits come first."""

    acks_late: bool = True
    ignore_result: bool = False
    track_started: bool = False
    time_limit: float | None = None
    soft_time_limit: float | None = None
    rate_limit: str | float | None = None
    # The least time between two starts, which follows from the rate limit.
    interval: float = 0.0
    parameters: inspect.Signature | None = None
    bound: bool = False
    is_async: bool = False
    sends_events: bool = True
    keep_failed: bool = True
    # Some of Celery's pools ignore time limits, whether the app or a message gives them.
    has_time_limit: bool = True
    has_soft_time_limit: bool = True
    # Whether a task that passes its hard time limit starts again, as after a crash.
    repeats_after_timeout: bool = False
