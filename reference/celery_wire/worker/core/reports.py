"""What the core tells the observers about a claim. Most are the task events of spec chapter 10."""

from msgspec import Struct


class Report(Struct, frozen=True):
    """Something has happened to a claim."""


class Received(Report, frozen=True):
    """A valid task has arrived for the first time."""


class Started(Report, frozen=True):
    """A pool process has begun the task."""


class SoftLimitPassed(Report, frozen=True):
    """The task is being told that it has passed its soft time limit."""


class Succeeded(Report, frozen=True):
    """The task has returned. `result` is display text."""

    result: str
    runtime: float


class Failed(Report, frozen=True):
    """The task has raised, or the worker has given up on it."""

    exception: str
    traceback: str | None = None


class Retried(Report, frozen=True):
    """The task has asked to run again, as a new message."""

    exception: str
    traceback: str | None = None


class Rejected(Report, frozen=True):
    """The task has raised Reject."""

    requeue: bool


class Revoked(Report, frozen=True):
    """The task was revoked, terminated or has expired."""

    terminated: bool
    signum: int | None
    expired: bool


class Interrupted(Report, frozen=True):
    """The task's process has died, and the task will start again."""

    cause: str


class Settled(Report, frozen=True):
    """The message has been acknowledged, restored, parked or quarantined."""

    disposition: str
