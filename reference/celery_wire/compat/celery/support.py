"""What becomes of one of Celery's settings, signals, options or commands under our worker."""

from typing import Literal

from msgspec import Struct


class Support(Struct, frozen=True):
    """`note` says why, or how, as the end of a sentence that starts with the item's name."""

    level: Literal["works", "no effect", "differs", "refused"]
    note: str = ""


WORKS = Support("works")


def no_effect(why: str) -> Support:
    """What it tunes or works around does not exist here."""
    return Support("no effect", why)


def differs(how: str) -> Support:
    """The worker runs, and says this at its start."""
    return Support("differs", how)


def refused(why: str) -> Support:
    """The worker does not start."""
    return Support("refused", why)
