"""What the commands and the worker need of a beat, whichever kind of app it is for."""

from datetime import datetime
from typing import Protocol

from msgspec import Struct


class BeatOptions(Struct, frozen=True):
    """Options of `celery beat`, which override a Celery app's settings."""

    scheduler: str | None = None
    schedule_filename: str | None = None
    max_interval: float | None = None
    remote_control: bool | None = None
    hostname: str | None = None
    # Whether it runs in a worker.
    is_embedded: bool = False


class NextRun(Struct, frozen=True):
    """One row of `beat --list`."""

    name: str
    task: str
    schedule: str
    # None if the schedule does not say.
    when: datetime | None
    # The latest tick that was sent. None if there is none on record.
    last: datetime | None


class Beat(Protocol):
    """Sends an app's periodic tasks. The caller's loop drives it, from one thread."""

    def describe(self) -> str:
        """What it sends, in a few words."""

    def next_runs(self) -> list[NextRun]:
        """It sends nothing."""

    def seconds_to_work(self) -> float:
        """The seconds until `work` has something to do."""

    def work(self) -> None:
        """Send what is due."""

    def close(self) -> None: ...
