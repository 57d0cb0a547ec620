"""Ending the processes that a task has started, including those in a session of their own."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


def descendants_of(pid: int, with_itself: bool = False) -> list[Any]:
    """Each knows its own start time, so it is never mistaken for a later process of that id."""
    import psutil  # Slow to import, and seldom needed.

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return [*([process] if with_itself else []), *process.children(recursive=True)]
    return []


def in_session_with(variable: str, value: str) -> list[int]:
    """The processes of our own session, orphans included, that have this in their environment."""
    import psutil

    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (
                os.getsid(pid) == os.getsid(0)
                and psutil.Process(pid).environ().get(variable) == value
            ):
                found.append(pid)
    return found


def kill_all(processes: Iterable[Any]) -> None:
    for process in processes:
        import psutil

        with suppress(psutil.Error):
            process.kill()
