"""What every child does between the fork and its own work, and when that work is over."""

import ctypes
import fcntl
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

SOFT_LIMIT_SIGNAL = signal.SIGUSR1
# A service manager sends these to every process of the worker, but only the main one acts on them.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
HANDLED_SIGNALS = (SOFT_LIMIT_SIGNAL, *STOP_SIGNALS)
_PR_SET_PDEATHSIG = 1

# True in a process that a task or a hook has forked.
is_forked_by_app = False
# The thresholds of the garbage collector as the app has left them.
_app_thresholds = gc.get_threshold()


@contextmanager
def rare_collections() -> Iterator[None]:
    """For the main process, whose many short-lived claims form no cycles. Children undo it."""
    global _app_thresholds
    _app_thresholds = gc.get_threshold()
    gc.set_threshold(20_000)
    try:
        yield
    finally:
        gc.set_threshold(*_app_thresholds)


def live(
    serve: Callable[[], None],
    parent_pid: int,
    parent_watch: int,
    own: Iterable[int],
    inherited: Iterable[int],
) -> NoReturn:
    """`own` are this child's descriptors, and `inherited` those of the main process."""
    status = 1
    try:
        # The collector would touch every inherited object, and so copy the pages that are shared.
        gc.freeze()
        gc.set_threshold(*_app_thresholds)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        sys.set_asyncgen_hooks(None, None)
        # While any process holds the worker's sockets, RabbitMQ would not notice its death.
        disconnect(inherited)
        if not os.isatty(0):  # As under Celery, a task reads no input. A debugger needs a terminal.
            os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
            if nothing:
                os.close(nothing)
        # A session of its own lets the child be killed along with all that its tasks started.
        os.setsid()
        die_with_parent(parent_watch)
        finish_gevent_patching()
        hide_from_forks([parent_watch, *own])
        if os.getppid() == parent_pid:
            serve()
        status = 0
    except SystemExit as error:
        status = exit_status(error)
    except BaseException:
        traceback.print_exc()
    finally:
        leave(status)


def handle_signals(handler: Callable[[int, object], None]) -> None:
    """They are blocked until now. Ignoring them would pass on to the programs that tasks start."""
    for number in HANDLED_SIGNALS:
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)


def is_handled_by_app(number: int) -> bool:
    handler = signal.getsignal(number)
    return callable(handler) and not (_is_ours(handler) or handler is signal.default_int_handler)


def _is_ours(handler: object) -> bool:
    return str(getattr(handler, "__module__", "")).startswith("celery_wire.")


def exit_status(error: BaseException | None) -> int:
    """The status with which Python would exit. It prints what Python would print."""
    code = error.code if isinstance(error, SystemExit) else error
    if code is None or isinstance(code, int):
        return (code or 0) & 0xFF
    if isinstance(code, BaseException):
        traceback.print_exception(code)
    else:
        print(code, file=sys.stderr)
    return 1


def leave(status: int) -> NoReturn:
    """Exit without running the main process's `finally` blocks and exit handlers."""
    flush_output()
    os._exit(status)


def flush_output() -> None:
    # A stdout that is closed, full or without a reader must not cost a task its outcome.
    with suppress(OSError, ValueError):
        sys.stdout.flush()


def kill_group_on_close(pipe_end: int, group: int) -> None:
    """Have Linux kill a process group when the pipe's other end is closed."""
    kill_on_close(pipe_end, -group)


def kill_on_close(pipe_end: int, pid: int) -> None:
    if sys.platform == "linux":
        fcntl.fcntl(pipe_end, fcntl.F_SETOWN, pid)
        fcntl.fcntl(pipe_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe_end, fcntl.F_SETFL, os.O_ASYNC)


def disconnect(descriptors: Iterable[int]) -> None:
    """Each number stays in use, since an inherited object may yet close it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)


def die_with_parent(parent_watch: int) -> None:
    """An orphan would go on with a task that has been given to another worker."""
    if sys.platform == "linux":
        # Only the main process has the other end of this pipe.
        kill_group_on_close(parent_watch, os.getpid())
        # This one holds even if a task closes descriptors that are not its own.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def hide_from_forks(descriptors: list[int]) -> None:
    """A process that the app forks gets neither these nor our signal handlers."""
    masks: dict[int, Iterable[int]] = {}

    def block() -> None:
        # A signal that reached the new process too early would be taken for one to the worker.
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident(), ()))

    os.register_at_fork(after_in_child=lambda: _after_fork_by_app(descriptors))
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=unblock)


def _after_fork_by_app(descriptors: list[int]) -> None:
    global is_forked_by_app
    if not is_forked_by_app:
        is_forked_by_app = True
        disconnect(descriptors)
        for number in HANDLED_SIGNALS:
            # A handler that the app has set is the app's to keep.
            if _is_ours(signal.getsignal(number)):
                default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                signal.signal(number, default)


def finish_gevent_patching() -> None:
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        sys.modules["gevent"].reinit()  # Otherwise its hub would share the parent's poller.
        # The main process left these alone, since it watches its own children.
        monkey.patch_os()
        monkey.patch_subprocess()
