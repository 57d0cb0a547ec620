"""The event loop of the worker's main process, which has to be safe to fork."""

import asyncio
import selectors
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class ForkableLoop(asyncio.SelectorEventLoop):
    """It uses `poll`, since a child would share an epoll instance, and keeps no idle thread."""

    def __init__(self) -> None:
        self._poller = selectors.PollSelector()
        super().__init__(self._poller)

    def descriptors(self) -> list[int]:
        """Those that a child must not keep, which leaves out standard error."""
        return [key.fd for key in self._poller.get_map().values() if key.fd > 2]

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        """asyncio looks up host names this way. The thread ends with the call."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def call() -> None:
            try:
                outcome.set_result(func(*args))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return asyncio.wrap_future(outcome, loop=self)
