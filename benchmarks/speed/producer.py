"""One library's producer, in a process of its own. It prints what it measured, as JSON."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any


def rate(send: Callable[..., None], count: int, *args: object) -> float:
    send(1, *args)  # Connecting is not what is measured.
    started = time.perf_counter()
    send(count - 1, *args)
    return (count - 1) / (time.perf_counter() - started)


def round_trips(task: Any, count: int) -> tuple[float, float]:
    task.delay().get(timeout=60)
    times = []
    for _ in range(count):
        time.sleep(0.005)  # So that each finds the worker idle.
        started = time.perf_counter()
        task.delay().get(timeout=60)
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


def main(library: str, how: str, count: str, seconds: str, size: str) -> object:
    module = importlib.import_module(f"benchmarks.speed.apps.with_{library}")
    if how == "round_trips":
        return round_trips(module.task, int(count))
    if how in ("send_from_coroutines", "wait_idly"):
        return getattr(module, how)(int(count))
    args = (float(seconds), "x" * int(size)) if float(seconds) or int(size) else ()
    return rate(getattr(module, how), int(count), *args)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
