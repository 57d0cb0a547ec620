"""A file in which the tasks themselves write down each start and each end.

It is the evidence of what ran, and passes through neither a worker's main process nor a broker.
"""

import os
import time
from collections import defaultdict
from pathlib import Path

import msgspec


class Entry(msgspec.Struct, array_like=True, tag=True, gc=False):
    """One line. It is written with one system call, so a kill cannot lose or tear it."""

    pid: int
    time: float


class Ready(Entry):
    """A pool process has started."""

    worker: str


class Run(Entry):
    """An attempt has started. The reader fills in how it ended."""

    task: str
    retries: int
    due: float | None = None
    ended: float | None = None
    is_last: bool = False


class End(Entry):
    """The attempt that this process was running is about to return, or to ask for a retry."""

    is_last: bool


class Errback(Entry):
    """The errback of a task was called."""

    task: str


class Writer:
    """Appends to the journal. Forked processes can share it."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)

    def write(self, kind: type[Entry], *fields: object) -> None:
        entry = kind(os.getpid(), time.time(), *fields)
        os.write(self._file, msgspec.json.encode(entry) + b"\n")


class Reader:
    """What the journal held at the last `catch_up`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs: dict[str, list[Run]] = defaultdict(list)
        self.errbacks: set[str] = set()
        self.pools: dict[str, list[int]] = defaultdict(list)
        self.latest: dict[int, Run] = {}
        # When an attempt last started for the first time. Repeats could go on for ever.
        self.progressed = time.time()
        self._offset = 0
        self._decoder = msgspec.json.Decoder(Ready | Run | End | Errback)
        path.write_bytes(b"")

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole_lines + newline)
        for entry in self._decoder.decode_lines(whole_lines):
            match entry:
                case Run():
                    runs = self.runs[entry.task]
                    if all(run.retries != entry.retries for run in runs):
                        self.progressed = entry.time
                    runs.append(entry)
                    self.latest[entry.pid] = entry
                case End():
                    run = self.latest[entry.pid]
                    run.ended, run.is_last = entry.time, entry.is_last
                case Ready():
                    self.pools[entry.worker].append(entry.pid)
                case Errback():
                    self.errbacks.add(entry.task)
