"""Answering a mistyped name with the one that was probably meant."""

import difflib
import logging
from collections.abc import Iterable, Iterator, Sequence

import click

from celery_wire.admin.queues import known_queues
from celery_wire.cli.app_options import split_names
from celery_wire.client.app import App
from celery_wire.protocol.text import printable

logger = logging.getLogger(__name__)


class SuggestingGroup(click.Group):
    """A group of commands that answers an unknown one with the nearest."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0] in self.commands or args[0].startswith("-") or ctx.resilient_parsing):
            known = sorted(self.commands)
            hint = suggestion(args[0], known) or f" There are {', '.join(known)}."
            ctx.fail(f"No such command {printable(args[0])}.{hint}")
        return super().resolve_command(ctx, args)


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that starts with a space, or nothing."""
    names = sorted({*known} - {name, ""})
    # A task is often named without its module.
    close = [each for each in names if each.rpartition(".")[2] == name]
    close = close or difflib.get_close_matches(name, names, n=1, cutoff=cutoff)
    return printable(f" Did you mean {close[0]}?") if close else ""


def unknown_queues(app: App, names: Sequence[str]) -> Iterator[str]:
    """A sentence for each that neither the app nor the broker has."""
    for name in names:
        if name not in app.queue_names and not app.broker.admin.exists(name):
            known = known_queues(app)
            if name not in known:
                hint = suggestion(name, known) or printable(f" It has {', '.join(known)}.")
                yield f"{app.broker.location} has no queue {printable(name)}.{hint}"


def check_queues(app: App, names: Sequence[str]) -> None:
    """A mistyped queue would look like an empty one. But a script may name one before it exists."""
    for sentence in unknown_queues(app, names):
        click.echo(f"Warning: {sentence}", err=True)


def chosen_queues(app: App, option: str) -> list[str]:
    """Those of -Q, or else all that are known."""
    check_queues(app, names := split_names(option))
    return names or known_queues(app)


def warn_of_mistyped_queues(app: App, consumed: Sequence[str]) -> None:
    """A queue can be named only where a task is sent, so one that the app lacks is no error."""
    known = {*app.queue_names}
    for name in sorted({*consumed} - known):
        if hint := suggestion(name, known - {*consumed}, cutoff=0.8):
            logger.warning("The app names no queue %s.%s", printable(name), hint)
