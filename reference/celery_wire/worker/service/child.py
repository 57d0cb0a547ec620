"""The inside of the service child."""

import logging
import queue
import signal
import threading
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from celery_wire.beat.base import Beat
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.text import brief
from celery_wire.worker.processes import in_child
from celery_wire.worker.processes.daemon_threads import DaemonThreads
from celery_wire.worker.processes.ipc import Pipe

logger = logging.getLogger(__name__)

# Sent in place of a call's number, with the name and the arguments of a command for the worker.
COMMAND = "command"
_STOP: tuple[str, str, dict[str, Any]] = COMMAND, "shutdown", {}
# A call that does nothing. Its answer shows that the hooks and commands before it have returned.
IDLE = "idle"
_THREADS = 16


class ServiceWork(Struct, frozen=True):
    """What the service child can be asked to do. It inherits this, and is sent only names."""

    # Hooks and commands. They run one at a time, in the main thread.
    in_turn: Mapping[str, Callable[..., Any]]
    # Calls to a result backend. They run side by side, in threads.
    side_by_side: Mapping[str, Callable[..., Any]] = {}
    # It gets a function that has the worker run a built-in command, and waits for nothing.
    on_start: Callable[[Callable[[str, dict[str, Any]], None]], None] = lambda _: None
    on_end: Callable[[], None] = lambda: None
    # The call that the app's process must have had before it runs a task.
    ready_call: str | None = None
    beat: Beat | None = None


class ServiceChild:
    """Gets a number, a name and arguments, and answers with the number, a value and an error."""

    def __init__(self, pipe: Pipe, work: ServiceWork) -> None:
        self._pipe = pipe
        self._work = work
        self._in_turn_functions = {**work.in_turn, IDLE: lambda: None}
        self._answering = threading.Lock()
        self._in_turn: queue.Queue[tuple[int, str, tuple[Any, ...]] | None] = queue.Queue()
        self._is_ending = threading.Event()

    def run(self) -> None:
        in_child.handle_signals(self._on_signal)
        self._begin()
        self._serve()

    def run_beside(self) -> threading.Thread:
        """For the app's process. It returns after the `ready_call`, and goes on in a thread.

        So that call is made in the thread that will run tasks, and before any of them.
        """
        self._begin()
        while call := self._in_turn.get():
            self._call(self._in_turn_functions, *call)
            if call[1] == self._work.ready_call:
                break
        else:
            self._in_turn.put(None)
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        return thread

    def _begin(self) -> None:
        self._work.on_start(lambda name, arguments: self._send((COMMAND, name, arguments)))
        threading.Thread(target=self._read, daemon=True).start()

    def _serve(self) -> None:
        """Until the main process closes the pipe."""
        beat = threading.Thread(target=self._beat, daemon=True)
        beat.start()
        while call := self._in_turn.get():
            self._call(self._in_turn_functions, *call)
        self._is_ending.set()
        beat.join()
        self._work.on_end()

    def _on_signal(self, number: int, _: object) -> None:
        # A hook may signal its own process, taking that for the worker's.
        if number in (signal.SIGTERM, signal.SIGINT):
            threading.Thread(target=self._send, args=[_STOP], daemon=True).start()

    def _read(self) -> None:
        threads = DaemonThreads(_THREADS, "service")
        # Under gevent this thread is a greenlet, and only the poll lets the others run.
        while self._pipe.is_readable(None) and (call := self._pipe.receive()):
            if call[1] in self._in_turn_functions:
                self._in_turn.put(call)
            else:
                threads.submit(self._call, self._work.side_by_side, *call)
        self._in_turn.put(None)

    def _call(
        self, functions: Mapping[str, Callable[..., Any]], number: int | None, name: str, args: Any
    ) -> None:
        value, error = None, None
        try:
            value = functions[name](*args)
        except SystemExit as asked:
            self._send((COMMAND, "shutdown", {"status": in_child.exit_status(asked)}))
        except CeleryWireError as raised:
            error = raised
        except Exception as raised:  # Its class might run the app's code when it is unpickled.
            error = CeleryWireError(brief(raised))
        in_child.flush_output()
        if number is not None:
            self._send((number, value, error))
        elif error:
            logger.error("%s failed: %s", name, error)

    def _send(self, value: Any) -> None:
        if in_child.is_forked_by_app:
            in_child.leave(0)
        with self._answering:
            self._pipe.send(value)

    def _beat(self) -> None:
        if not (beat := self._work.beat):
            return
        try:
            while not self._is_ending.wait(max(beat.seconds_to_work(), 0)):
                beat.work()
            beat.close()
        except Exception:
            logger.exception("Beat has failed")
            in_child.leave(1)
