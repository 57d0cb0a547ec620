"""All the coroutines of one event loop that wait for results. They share their reads."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from celery_wire.backends import Backend
from celery_wire.backends.base import Notices
from celery_wire.client.base_app import BaseApp
from celery_wire.deadline import Deadline
from celery_wire.errors import DecodeError
from celery_wire.protocol.results import SUCCESS, Result
from celery_wire.protocol.times import Duration

# Some workers store a result without publishing it, so every result is read again this often.
_REREAD_INTERVAL = 1.0
# Without a subscription, the pause between reads grows from the first of these to the second.
_POLL_INTERVALS = 0.002, 0.1
# The pause also grows with the number of results, so that reading them stays cheap.
_SECONDS_A_RESULT = 0.0005

_by_loop: dict[tuple[asyncio.AbstractEventLoop, int], "_Waiters"] = {}


async def wait_for_results(
    app: BaseApp, ids: Sequence[str], timeout: Duration | None, stops_at_failure: bool = False
) -> list[Result]:
    """The final states, in order. Raises TimeoutError if any has none after `timeout` seconds.

    With `stops_at_failure`, the list ends at the first state that is not SUCCESS.
    """
    if not ids:
        return []
    backend = app.require_backend()
    key = asyncio.get_running_loop(), id(backend)
    waiters = _by_loop[key] = _by_loop.get(key) or _Waiters(backend)
    futures = [waiters.add(task_id) for task_id in ids]
    deadline, found = Deadline(timeout), []
    try:
        for position, future in enumerate(futures):
            if not future.done():
                await asyncio.wait([future], timeout=deadline.remaining)
            if not future.done():  # A last look, so that even a timeout of 0 finds what is stored.
                late = [each for each, end in zip(ids, futures, strict=True) if not end.done()]
                await waiters.read(late, must_answer=True)
            if not future.done():
                raise TimeoutError(f"task {ids[position]} has not ended, and time is up")
            found.append(future.result())
            if stops_at_failure and found[-1].status != SUCCESS:
                break
        return found
    finally:
        for task_id, future in zip(ids, futures, strict=True):
            waiters.remove(task_id, future)
        if not waiters.futures and _by_loop.get(key) is waiters:
            del _by_loop[key]
            waiters.close()


class _Waiters:
    """It exists for as long as any coroutine waits."""

    def __init__(self, backend: Backend) -> None:
        self.futures: dict[str, set[asyncio.Future[Result]]] = {}
        self._backend = backend
        self._changed: set[str] = set()
        self._has_changed = asyncio.Event()
        self._notices: Notices | None = backend.notices(self._on_change)
        self._was_reached = False
        self._reader = asyncio.create_task(self._read_for_ever())

    def add(self, task_id: str) -> asyncio.Future[Result]:
        if task_id not in self.futures and self._notices:
            self._notices.watch(task_id)
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.futures.setdefault(task_id, set()).add(future)
        self._on_change(task_id)
        return future

    def remove(self, task_id: str, future: asyncio.Future[Result]) -> None:
        if future.done():
            future.exception()  # Only the first error of a group is raised.
        self.futures[task_id].remove(future)
        if not self.futures[task_id]:
            del self.futures[task_id]
            if self._notices:
                self._notices.unwatch(task_id)

    def close(self) -> None:
        self._reader.cancel()
        if self._notices:
            self._notices.close()

    async def read(self, ids: Sequence[str], must_answer: bool = False) -> None:
        """A backend that has answered once is waited for, until a waiter's time is up."""
        try:
            found = await asyncio.to_thread(self._backend.read_many, ids)
        except DecodeError as error:
            if len(ids) == 1:
                return self._end(ids[0], error)
            for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
                await self.read(half, must_answer)
        except Exception as error:
            if must_answer or not (self._was_reached and isinstance(error, ConnectionError)):
                for task_id in ids:
                    self._end(task_id, error)
        else:
            self._was_reached = True
            for task_id, result in zip(ids, found, strict=True):
                if result.ready:
                    self._end(task_id, result)
        return None

    def _end(self, task_id: str, outcome: Result | Exception) -> None:
        for future in (each for each in self.futures.get(task_id, ()) if not each.done()):
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _on_change(self, task_id: str) -> None:
        self._changed.add(task_id)
        self._has_changed.set()

    async def _read_for_ever(self) -> None:
        poll, read_all_at = _POLL_INTERVALS[0], 0.0
        while True:
            self._has_changed.clear()
            changed, self._changed = self._changed, set()
            poll = _POLL_INTERVALS[0] if changed else min(poll * 1.5, _POLL_INTERVALS[1])
            is_subscribed = self._notices and self._notices.is_open
            pause = max(
                _REREAD_INTERVAL if is_subscribed else poll, len(self.futures) * _SECONDS_A_RESULT
            )
            if time.monotonic() >= read_all_at + pause:
                changed, read_all_at = set(self.futures), time.monotonic()
                if self._notices:
                    self._notices.open()
            unfinished = (k for k in changed if any(not f.done() for f in self.futures.get(k, ())))
            if ids := list(unfinished):
                await self.read(ids)
            with suppress(TimeoutError):
                async with asyncio.timeout(read_all_at + pause - time.monotonic()):
                    await self._has_changed.wait()
