"""Searching and paging through the tasks of one state, and finding one task in all of them."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from celery_wire.client.app import App
from celery_wire.dashboard.cache import Recent
from celery_wire.dashboard.rows import STATES, Group, Query, Row, group_failures
from celery_wire.dashboard.sources import Sources
from celery_wire.deadline import Deadline
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.text import printable

PAGE_SIZE = 50
# One request searches no more than this many queued tasks, and for no longer than this.
MOST_SEARCHED = 10_000
_SEARCH_SECONDS = 2


class Page(Struct, frozen=True):
    """The rows from `start` up to `end`, of `total`. A partial search counts all tasks in those."""

    rows: Sequence[Row]
    start: int
    end: int
    total: int
    is_partial_search: bool = False
    groups: Sequence[Group] = ()
    # How many the broker has that could not be read, and so were not searched.
    unlisted: int = 0


class Listing:
    """It remembers the rows that it has given out, as a form names them only by their keys."""

    def __init__(self, app: App, sources: Sources) -> None:
        self.sources = sources
        self._app = app
        self._shown: Recent[str, Row] = Recent(5000)
        self._lock = threading.Lock()

    def page(self, state: str, query: Query, start: int) -> Page:
        if self.sources.is_paged(state):
            page = self._search(state, query, start, PAGE_SIZE)
        else:
            page = self._of_listed(state, query, start)
        self._remember(page.rows)
        return page

    def shown(self, keys: Iterable[str]) -> list[Row]:
        with self._lock:
            return [row for key in dict.fromkeys(keys) if (row := self._shown.get(key))]

    def find(self, task_id: str, entry: str, state: str, queue: str, near: int) -> list[Row]:
        """Each place where the task is. The last three say where it was, if it was queued."""
        # On RabbitMQ, listing parked tasks takes a second. A link to a kept task does without.
        states = [each for each in STATES if each != "parked" or not entry]
        found = [
            row
            for each in states
            for row in self.sources.listed(each)
            if (task_id and printable(row.task_id or "") == task_id)
            or (entry and printable(row.entry or "") == entry)
        ]
        if task_id and (not found or state in ("waiting", "parked")):
            found += self._find_queued(task_id, state, queue, near)
        found.sort(key=lambda row: bool(entry) and printable(row.entry or "") != entry)
        self._remember(found[:PAGE_SIZE])
        return found[:PAGE_SIZE]

    def result_state(self, task_id: str) -> str | None:
        """What the result backend says. The value is never shown, as it may be secret."""

        def read() -> str | None:
            with suppress(CeleryWireError):
                backend = self._app.backend
                return backend.read(task_id).status if backend and backend.shared else None
            return "unknown"

        return self.sources.shared(("result", task_id), read)

    def _remember(self, rows: Iterable[Row]) -> None:
        with self._lock:
            for row in rows:
                self._shown.put(row.key, row)

    def _of_listed(self, state: str, query: Query, start: int) -> Page:
        listed, now = self.sources.listed(state), time.time()
        rows = [row for row in listed if query.matches(row, now)]
        start = min(start, max(len(rows) - 1, 0) // PAGE_SIZE * PAGE_SIZE)
        shown, unlisted = rows[start : start + PAGE_SIZE], 0
        if state not in ("running", "failed"):
            read = sum("drop" in row.actions and query.has_queue(row.queue) for row in listed)
            unlisted = max(sum(self.sources.on_broker(state, query).values()) - read, 0)
        groups = group_failures(rows) if state == "failed" else ()
        return Page(shown, start, start + len(shown), len(rows), False, groups, unlisted)

    def _search(self, state: str, query: Query, start: int, size: int) -> Page:
        def read() -> Page:
            held = [row for row in self.sources.listed(state) if query.has_queue(row.queue)]
            counts = self.sources.on_broker(state, query)
            rows: list[Row] = []
            end, now, deadline = start, time.time(), Deadline(_SEARCH_SECONDS)
            for row in self._from(start, state, held, counts):
                end += 1
                if query.matches(row, now):
                    rows.append(row)
                if len(rows) == size or end - start == MOST_SEARCHED or not deadline.remaining:
                    total = max(len(held) + sum(counts.values()), end)
                    return Page(rows, start, end, total, query.is_search)
            return Page(rows, start, end, end, query.is_search)

        # A count that is no longer zero must not wait for the next costly reading.
        has_any = bool(self.sources.on_broker(state, query))
        return self.sources.shared((state, query, start, size, has_any), read, query.is_search)

    def _from(
        self, skip: int, state: str, held: list[Row], counts: dict[str, int]
    ) -> Iterator[Row]:
        yield from held[skip:]
        skip = max(skip - len(held), 0)
        for queue, count in counts.items():
            if skip < count:
                yield from self.sources.paged(state, queue, skip)
            skip = max(skip - count, 0)

    def _find_queued(self, task_id: str, state: str, queue: str, near: int) -> list[Row]:
        """A task only moves towards the front, so the search ends a little after where it was."""
        behind = (200, MOST_SEARCHED - 200) if state in ("waiting", "parked") else ()
        places = [(state, max(near - each, 0)) for each in behind] + [("waiting", 0), ("parked", 0)]
        for each, start in dict.fromkeys(places):
            if self.sources.is_paged(each):
                rows = self._search(each, Query(queue=queue, task_id=task_id), start, 1).rows
                if found := [row for row in rows if row.position is not None]:
                    return found
        return []
