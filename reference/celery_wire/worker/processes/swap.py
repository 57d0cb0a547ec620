"""A fork that moves the worker's main loop to the child, so that tasks stay with the app's threads.

The process that the user started is then the app's process. It gets the signals, has the pid that
others know, and is the last to exit. The main process treats it as a child that cannot be replaced.
"""

import _socket
import asyncio
import fcntl
import os
import posix
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from celery_wire.worker.processes import in_child, ipc
from celery_wire.worker.processes.children import Child

# Seconds that the app's process gets to stop its tasks in a cold shutdown.
_GRACE = 5.0


class Swap:
    """What joins the two processes. Each of them uses its own half after `fork`."""

    def __init__(self, pipes: int) -> None:
        self.app_pid = os.getpid()
        self.main_pid = 0
        self.main_ends, self._app_ends = zip(
            *(ipc.socket_pair() for _ in range(pipes)), strict=True
        )
        # One byte for each signal that the app's process gets.
        self.signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        # Each process holds one writing end. When that closes, Linux kills the other process.
        self._app_watch, self._app_alive = os.pipe()
        self._main_watch, self.main_alive = os.pipe()
        self._in_app = [self._wakeup, self._app_alive, self._main_watch, self.signals]

    def fork(
        self, main: Callable[[], None], on_signal: Callable[[int, Any], None]
    ) -> list[ipc.Pipe]:
        """`main` runs in the child. This process gets its pipes, and `on_signal` is called here."""
        self._forward_signals(on_signal)
        in_child.flush_output()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, in_child.HANDLED_SIGNALS)
        try:
            if not (pid := os.fork()):
                self._be_main(main)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.main_pid = pid
        for end in self.main_ends:
            end.close()
        for descriptor in (self._app_watch, self.main_alive):
            posix.close(descriptor)  # gevent's os.close may put it off.
        in_child.finish_gevent_patching()
        self._hidden = [*self._in_app, *(end.fileno() for end in self._app_ends)]
        in_child.hide_from_forks(self._hidden)
        return [ipc.Pipe(end) for end in self._app_ends]

    def spare_app(self) -> None:
        """From now on the end of the main process does not kill the app's. Either may call it."""
        fcntl.fcntl(self._main_watch, fcntl.F_SETFL, 0)

    def close(self) -> None:
        """In the app's process. It kills the main process if that is still running."""
        self.spare_app()
        signal.set_wakeup_fd(self._earlier_wakeup)
        self._hidden.clear()
        for descriptor in self._in_app:
            posix.close(descriptor)
        with suppress(ChildProcessError):  # gevent reaps every child.
            if not posix.waitpid(self.main_pid, os.WNOHANG)[0]:
                os.kill(self.main_pid, signal.SIGKILL)
                posix.waitpid(self.main_pid, 0)

    def _forward_signals(self, on_signal: Callable[[int, Any], None]) -> None:
        """Python writes to the wakeup descriptor from C, so no task can hold a signal up."""

        def handle(number: int, frame: Any) -> None:
            # An event loop in a task may have taken that descriptor over.
            if (current := signal.set_wakeup_fd(self._wakeup)) != self._wakeup:
                with suppress(OSError):
                    os.write(self._wakeup, bytes([number]))
                if current != -1:
                    signal.set_wakeup_fd(current)
            on_signal(number, frame)

        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        for number in in_child.STOP_SIGNALS:
            signal.signal(number, handle)

    def _be_main(self, main: Callable[[], None]) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            # A signal to the group, or to every process, must count only once.
            os.setsid()
            in_child.handle_signals(lambda *_: None)
            ends = [end.fileno() for end in self._app_ends]
            in_child.disconnect([self._wakeup, self._app_alive, *ends, *_listening_sockets()])
            in_child.die_with_parent(self._app_watch)
            in_child.kill_on_close(self._main_watch, self.app_pid)
            _drop_greenlets()
            if os.getppid() == self.app_pid:
                main()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            in_child.leave(status)


class AppProcess(Child):
    """The app's process on one pipe, as the main process sees it.

    It counts as having exited once it has stopped its tasks, which it shows by closing the pipe.
    """

    def __init__(self, pid: int, end: _socket.socket) -> None:
        super().__init__(pid, end, [])
        # Whether a task would not stop, so that only the end of the process can stop it.
        self.is_stuck = False

    def kill(self) -> None:
        """The end of the pipe stops the tasks. The signal makes a busy process look at it."""
        self.close_pipe()
        self.signal(signal.SIGQUIT)
        self._loop.call_later(_GRACE, self._give_up)

    def _give_up(self) -> None:
        self.is_stuck, self.has_exited = not self.has_exited, True

    def _on_end_of_pipe(self) -> None:
        # Otherwise it has died, and this process is about to be killed.
        self.has_exited = not self._is_open

    async def flush(self) -> None:
        while self.unsent_bytes:
            await asyncio.sleep(0.002)


def _listening_sockets() -> Iterable[int]:
    """The app could not listen on their ports again while this process had them too."""
    import psutil

    process = psutil.Process()
    with suppress(psutil.Error, OSError):
        # psutil 6 has renamed it.
        connections = getattr(process, "net_connections", None) or process.connections
        return [each.fd for each in connections("tcp") if each.status == psutil.CONN_LISTEN]
    return []


def _drop_greenlets() -> None:
    """Unlike threads they outlive a fork, and would run here too. Without their hub they cannot."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        gevent = sys.modules["gevent"]
        gevent.reinit()
        gevent.get_hub().destroy(destroy_loop=True)
