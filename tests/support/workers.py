"""Our worker on an app of either library, and what can be seen of it from outside."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.project import OURS
from tests.support.waiting import TIMEOUT

NODE = "ours@test"


def start_worker(project, app, *options):
    """Does not wait until it is ready. `options` replace the defaults."""
    defaults = "-n", NODE, "-c", "1", "-l", "info"
    return project.start(OURS, "-A", app.main, "worker", *defaults, *options)


def ready_worker(project, app, *options):
    worker = start_worker(project, app, *options)
    worker.wait_for_log(" ready.")
    return worker


def ending_of(result):
    """The task's value, or the name of its exception."""
    value = result.get(timeout=TIMEOUT, propagate=False)
    return type(value).__name__ if isinstance(value, BaseException) else value


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def peak_mebibytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
