"""Imports a manifest's `preload` modules once, and forks a Python adapter for each request.

The adapter's own Python runs this file by path, so it uses only the standard library. A request is
three file descriptors: a socket, the adapter's input and its output. The socket then carries three
lines: the adapter's details as JSON, its process id, and its exit status.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any


def fork_for_each_request() -> list[int]:
    """Returns in each child. The server exits once the suite has closed its input."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def fork_and_report(link: int, stdin: int, stdout: int) -> Any:
    """Returns the details in the child, which is the adapter. The parent reports its exit."""
    with open(link, "rb") as lines:
        details = json.loads(lines.readline())
        if (pid := os.fork()) == 0:
            os.setpgid(0, details["group"])
            for source, target in (stdin, 0), (stdout, 1), (stdout, 2):
                os.dup2(source, target)
        os.close(stdin)
        os.close(stdout)
        if pid == 0:
            return details
        try:
            os.write(link, b"%d\n" % pid)
            os.write(link, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)


def import_all(modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)


if __name__ == "__main__":
    script, *modules = sys.argv[1:]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    gc.disable()
    # Each adapter tries again, and shows the error in its own output.
    with suppress(Exception, SystemExit):
        import_all(modules)
    threads = [thread.name for thread in threading.enumerate()[1:]]
    gc.freeze()  # The collector would make each adapter copy the memory of these modules.
    gc.enable()
    details = fork_and_report(*fork_for_each_request())
    if threads:
        sys.exit(f"The `preload` modules start threads, which a fork loses: {', '.join(threads)}")
    os.environ.clear()
    os.environ.update(details["environment"])
    sys.argv = details["arguments"]
    import_all(modules)
    runpy.run_path(os.path.abspath(script), run_name="__main__")
