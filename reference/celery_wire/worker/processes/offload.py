"""Calling a function in a child that is forked for that one call.

The child inherits the arguments, so nothing is copied to it. Whatever memory the call takes is
returned when it ends, and if it takes too much, only that child dies.
"""

import asyncio
import signal
from collections.abc import Callable
from typing import Any, TypeVar, cast

from celery_wire.errors import CeleryWireError, WorkerLostError
from celery_wire.protocol.text import brief
from celery_wire.worker.processes.children import Children
from celery_wire.worker.processes.ipc import Pipe

T = TypeVar("T")

# Seconds. Nothing that is offloaded takes nearly so long, unless its process is stuck.
_TIMEOUT = 120


class ForkingOffload:
    """The Offload interface. Calls beyond `most` at a time wait, in order."""

    def __init__(self, children: Children, most: int) -> None:
        self._children = children
        self._places = asyncio.Semaphore(most)

    async def __call__(self, function: Callable[[], T], /) -> T:
        async with self._places:
            answer: asyncio.Future[tuple[Any, CeleryWireError | None]] = asyncio.Future()

            def settle(value: Any, error: CeleryWireError | None) -> None:
                if not answer.done():
                    answer.set_result((value, error))

            try:
                child = self._children.fork(lambda pipe: _answer(pipe, function))
            except OSError as error:
                raise WorkerLostError(f"no process could be started: {error}") from None
            child.on_value = lambda pair: settle(*pair)
            child.on_exit = lambda cause: settle(None, WorkerLostError(f"its reader {cause}"))
            try:
                value, raised = await asyncio.wait_for(answer, _TIMEOUT)
            except TimeoutError:
                raise WorkerLostError(f"its reader took over {_TIMEOUT} s") from None
            finally:
                child.signal(signal.SIGKILL)
        if raised:
            raise raised
        return cast(T, value)


def _answer(pipe: Pipe, function: Callable[[], Any]) -> None:
    try:
        pipe.send((function(), None))
    except CeleryWireError as error:
        pipe.send((None, error))
    except Exception as error:  # Any other class might run the app's code when it is unpickled.
        pipe.send((None, CeleryWireError(brief(error))))
