"""Child processes, as the main process sees them. Nothing here waits for a child."""

import _socket
import asyncio
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from celery_wire.worker.processes import in_child, ipc
from celery_wire.worker.processes.descendants import descendants_of, kill_all
from celery_wire.worker.processes.event_loop import ForkableLoop
from celery_wire.worker.processes.ipc import Pipe


class Child:
    """One child, with a pipe whose writes are buffered: one that does not read delays nobody."""

    def __init__(self, pid: int, end: _socket.socket, descriptors: Sequence[int]) -> None:
        self.pid = pid
        self.on_value: Callable[[Any], None] = lambda _: None
        # Gets the cause, after every value that the child sent before it ended.
        self.on_exit: Callable[[str], None] = lambda _: None
        self.has_exited = False
        # What this process holds for the child. They are closed when it has ended.
        self.descriptors = [end.fileno(), *descriptors]
        self._loop = asyncio.get_running_loop()
        self._socket = end
        self._is_open = True
        self._is_paused = False
        self._unsent = bytearray()
        self._unread = bytearray()
        self._noted_descendants: list[Any] = []
        self._loop.add_reader(end.fileno(), self.read)

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    def send(self, value: Any) -> None:
        if self._is_open:
            was_idle = not self._unsent
            self._unsent += ipc.encode(value)
            if was_idle and not self._write():
                self._loop.add_writer(self._socket.fileno(), self._on_writable)

    def read(self) -> bool:
        """Pass on what has come. Returns whether there may be more."""
        try:
            data = self._socket.recv(ipc.CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._socket.fileno())
            self._on_end_of_pipe()
            return False
        self._unread += data
        for value in ipc.take_values(self._unread):
            self.on_value(value)
        return True

    def read_later(self, seconds: float) -> None:
        """Let values gather meanwhile. Waking this process for each would slow the child too."""
        if not (self._is_paused or self.has_exited):
            self._is_paused = True
            self._loop.remove_reader(self._socket.fileno())
            self._loop.call_later(seconds, self._read_again)

    def _read_again(self) -> None:
        self._is_paused = False
        if not self.has_exited:
            self._loop.add_reader(self._socket.fileno(), self.read)
            self.read()

    def close_pipe(self) -> None:
        """A child leaves when it reads the end of its pipe."""
        if self._is_open:
            self._is_open = False
            self._loop.remove_writer(self._socket.fileno())
            with suppress(OSError):
                self._socket.shutdown(_socket.SHUT_WR)

    def signal(self, number: int) -> None:
        if not self.has_exited:
            os.kill(self.pid, number)

    def note_descendants(self) -> None:
        """Call it before a signal that may end the child. Orphans cannot be found afterwards."""
        self._noted_descendants += descendants_of(self.pid)

    def kill(self) -> None:
        """Kill the child, and every process that it has started."""
        if not self.has_exited:
            self.note_descendants()
            self.signal(signal.SIGKILL)
        self.signal_group(signal.SIGKILL)
        kill_all(self._noted_descendants)

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def exited(self, status: int) -> None:
        self.has_exited = True
        while self.read():
            pass
        self.close_pipe()
        self._loop.remove_reader(self._socket.fileno())
        code = os.waitstatus_to_exitcode(status)
        by_signal = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else ""
        on_exit, self.on_exit, self.on_value = self.on_exit, lambda _: None, lambda _: None
        on_exit(by_signal or f"exited with status {code}")
        self._socket.close()
        for descriptor in self.descriptors[1:]:
            os.close(descriptor)

    def _on_end_of_pipe(self) -> None:
        """It says nothing of a child, whose end comes as SIGCHLD."""

    def _write(self) -> bool:
        """Returns whether all has been sent."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            return False
        except OSError:  # A child that has closed its pipe can never answer.
            self._unsent.clear()
            self.signal(signal.SIGKILL)
        return not self._unsent

    def _on_writable(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())


class Children:
    """Forks every child of the worker, and reaps each one when it ends."""

    def __init__(self, loop: ForkableLoop) -> None:
        self._loop = loop
        self._by_pid: dict[int, Child] = {}
        # Further descriptors that no child may keep open.
        self.private: list[int] = []
        loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def fork(self, serve: Callable[[Pipe], None], shared: Sequence[int] = ()) -> Child:
        """`serve` runs in the child, with its pipe. Both keep the `shared` descriptors."""
        with ExitStack() as on_error:
            ours, theirs = ipc.socket_pair()
            for end in (ours, theirs):
                on_error.callback(end.close)
            parent_watch, parent_alive = os.pipe()
            for descriptor in (parent_watch, parent_alive):
                on_error.callback(os.close, descriptor)
            parent_pid = os.getpid()
            in_child.flush_output()
            # Until it has handlers of its own, a signal to the child would act on this process.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, in_child.HANDLED_SIGNALS)
            try:
                if not (pid := os.fork()):
                    inherited = [parent_alive, ours.fileno(), *self._descriptors()]
                    own = [theirs.fileno(), *shared]
                    in_child.live(
                        lambda: serve(Pipe(theirs)), parent_pid, parent_watch, own, inherited
                    )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            on_error.pop_all()
        theirs.close()
        os.close(parent_watch)
        child = self._by_pid[pid] = Child(pid, ours, [parent_alive, *shared])
        return child

    async def kill_all(self) -> None:
        for child in self._by_pid.values():
            child.kill()
        while self._by_pid:
            await asyncio.sleep(0.001)

    def _descriptors(self) -> list[int]:
        """Those of the main process, which no child may keep open."""
        of_children = [each for child in self._by_pid.values() for each in child.descriptors]
        return [*of_children, *self._loop.descriptors(), *self.private]

    def _reap(self) -> None:
        # As a container's first process, the worker also inherits every orphan.
        for wanted in [-1] if os.getpid() == 1 else list(self._by_pid):
            with suppress(ChildProcessError):
                while (ended := os.waitpid(wanted, os.WNOHANG))[0]:
                    if child := self._by_pid.get(ended[0]):
                        try:
                            child.exited(ended[1])
                        finally:
                            del self._by_pid[ended[0]]
