"""Waiting on conditions. The timeout only bounds a failure."""

import time

TIMEOUT = 60


def wait_until(condition, timeout=TIMEOUT):
    """Return the first true value of `condition()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return value
