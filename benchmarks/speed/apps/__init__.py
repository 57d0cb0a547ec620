"""The same workload for each library, with that library's default settings.

Each module has `WORKER`, the arguments that start its worker with two processes, and
`send(count, *args)`, which sends one task at a time.
"""

import os
import time

BROKER = os.environ["BENCH_BROKER"]
# If given, results are stored there and task events are on.
BACKEND = os.environ.get("BENCH_BACKEND")

_tally = os.open(os.environ["BENCH_TALLY"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def work(seconds: float = 0, payload: str = "") -> None:
    if seconds:
        time.sleep(seconds)
    os.write(_tally, b".")
