"""Showing how far a long command has come, and letting Ctrl-C stop it at a safe point."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


class Stopped(click.ClickException):
    """Ctrl-C or SIGTERM has come, and the command has stopped between two messages."""

    exit_code = 130

    def __init__(self) -> None:
        super().__init__("interrupted. Nothing is lost: run the command again for the rest")


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call before each message, which raises Stopped after a signal.

    A second signal ends the command at once. The bar shows only on a terminal.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_stopping = False

    def restore_handlers() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        nonlocal is_stopping
        is_stopping = True
        restore_handlers()

    def advance() -> None:
        if is_stopping:
            raise Stopped
        bars.advance(bar)

    console = Console(stderr=True)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = bars.add_task(title, total=total)
    for number in before:
        signal.signal(number, stop)
    try:
        with bars:
            yield advance
    finally:
        restore_handlers()
