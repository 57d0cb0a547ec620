"""One library's producer, in a process of its own. It prints what it measured, as JSON."""

import importlib
import json
import statistics
import sys
import time


def rate(send, count, *args):
    send(1, *args)  # Connecting is not what is measured.
    started = time.perf_counter()
    send(count - 1, *args)
    return (count - 1) / (time.perf_counter() - started)


def round_trips(task, count):
    task.delay().get(timeout=60)
    times = []
    for _ in range(count):
        time.sleep(0.005)  # So that each finds the worker idle.
        started = time.perf_counter()
        task.delay().get(timeout=60)
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


def main(library, how, count, seconds, size):
    module = importlib.import_module(f"benchmarks.speed.apps.with_{library}")
    if how == "round_trips":
        return round_trips(module.task, int(count))
    args = (float(seconds), "x" * int(size)) if float(seconds) or int(size) else ()
    return rate(getattr(module, how), int(count), *args)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
