"""Running cells side by side, each in a process of its own."""

import logging
import multiprocessing
import os
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from benchmarks.chaos.plan import Cell
from benchmarks.chaos.trial import Outcome, Trial
from benchmarks.chaos.workers import process_group

_WATCHING = None


def run_cells(
    cells: list[Cell], side_by_side: int, keep_in: Path | None
) -> Iterator[tuple[Cell, Outcome | str]]:
    """Each cell as it ends, with its outcome, or with the error that left it without one.

    A cell that is only being watched needs no core, so it does not count towards `side_by_side`.
    """
    context = multiprocessing.get_context("fork")
    waiting = deque(cells)
    running: dict[Any, Cell] = {}
    busy: set[Any] = set()
    # If the cells are killed, their own watchdogs end their brokers and workers.
    with process_group() as (group, temporary):
        while waiting or running:
            while waiting and len(busy) < side_by_side:
                cell = waiting.popleft()
                directory = (keep_in or temporary).resolve() / cell.name
                reader, writer = context.Pipe(duplex=False)
                with writer:
                    context.Process(target=_run, args=(cell, directory, group, writer)).start()
                running[reader] = cell
                busy.add(reader)
            ready: Any
            for ready in wait(list(running)):
                busy.discard(ready)
                try:
                    message = ready.recv()
                except EOFError:
                    message = "its process died"
                if message is not _WATCHING:
                    ready.close()
                    yield running.pop(ready), message


def _run(cell: Cell, directory: Path, group: int, parent: Connection) -> None:
    os.setpgid(0, group)
    # The proxies are threads, which would otherwise wait 5 ms for the producer at each step.
    sys.setswitchinterval(0.0005)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for log in directory.glob("w*.log"):
            log.unlink()
        logging.basicConfig(filename=directory / "producer.log", filemode="w")
        with ExitStack() as stack:
            trial = Trial(cell, directory, stack)
            trial.send_through_faults()
            parent.send(_WATCHING)
            trial.watch()
            outcome = trial.conclude()
        parent.send(outcome)
    except Exception:
        parent.send(traceback.format_exc())
