"""The options with which commands choose queues and tasks."""

import re
import time
from datetime import datetime

import click

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _read_since(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhd])", text.strip()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a time ago such as 90s, 10m, 2h or 7d, or a time such as 2027-01-31T09:00Z"
        ) from None


queues_option = click.option(
    "-Q", "--queues", default="", help="With commas between. [default: all that are known]"
)
task_option = click.option(
    "--task", "tasks", metavar="NAME", multiple=True, help="A task's name, or a glob: 'billing.*'."
)
since_option = click.option(
    "--since",
    metavar="WHEN",
    callback=_read_since,
    help="Such as 10m, 2h or 7d ago, or an ISO 8601 time, which is local if it has no offset.",
)
