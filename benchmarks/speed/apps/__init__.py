"""The same task for each library, with that library's default settings.

Each module has `send(count, *args)`, which sends one task at a time.
"""

import os
import time

BROKER = os.environ["BENCH_BROKER"]
BACKEND = os.environ.get("BENCH_BACKEND")
EVENTS = bool(os.environ.get("BENCH_EVENTS"))
ACKS_LATE = bool(os.environ.get("BENCH_ACKS_LATE"))
CONFIRMS = bool(os.environ.get("BENCH_CONFIRMS"))

_counter_file = os.open(os.environ["BENCH_COUNTER_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def work(seconds: float = 0, payload: str = "") -> None:
    if seconds:
        time.sleep(seconds)
    os.write(_counter_file, b".")
