"""What answers each route. Starlette runs those that are not `async` in threads."""

import time
from typing import Any

import msgspec
from msgspec import structs
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from celery_wire.client.app import App
from celery_wire.dashboard import history
from celery_wire.dashboard.change import QUEUE_ACTIONS, Change
from celery_wire.dashboard.changes import Changes
from celery_wire.dashboard.listing import PAGE_SIZE, Listing
from celery_wire.dashboard.metrics import SnapshotMetrics
from celery_wire.dashboard.monitor import Monitor
from celery_wire.dashboard.options import Options
from celery_wire.dashboard.rendering import link, render
from celery_wire.dashboard.rows import STATES, Query
from celery_wire.dashboard.schedule import Schedule
from celery_wire.protocol.text import printable

_CHART_SECONDS = 900


class Pages:
    """While the broker is down, no page that only looks waits for it."""

    def __init__(
        self,
        app: App,
        options: Options,
        monitor: Monitor,
        listing: Listing,
        changes: Changes,
        schedule: Schedule | None,
    ) -> None:
        self._monitor = monitor
        self._listing = listing
        self._changes = changes
        self._schedule = schedule
        self._constants = {
            "app_name": app.main,
            "location": app.broker.location,
            "lists_tasks": app.broker.admin.lists_tasks,
            "read_only": options.read_only,
            "STATES": STATES,
            "PAGE_SIZE": PAGE_SIZE,
        }

    def overview(self, request: Request) -> Response:
        seconds = min(max(_number(request, "last") or _CHART_SECONDS, 60), history.LENGTH)
        figures, now = self._monitor.history, time.time()
        points = msgspec.json.encode(figures.points(now, seconds)).decode()
        values = {"seconds": seconds, "points": points, "latest": figures.latest(now)}
        return self._render(request, "overview.html", section="overview", **values)

    def tasks(self, request: Request) -> Response:
        if (state := request.path_params["state"]) not in STATES:
            raise HTTPException(404)
        if not self._is_up():
            return self._render(request, "unavailable.html", section=state)
        query = _query(request)
        page = self._listing.page(state, query, _number(request, "start"))
        return self._render(
            request,
            "tasks.html",
            section=state,
            query=query,
            filters=structs.asdict(query),
            page=page,
            revoked=self._revoked(state) if page.rows else (),
            shows_all_groups="groups" in request.query_params,
        )

    def task(self, request: Request) -> Response:
        names = "id", "entry", "state", "queue"
        task_id, entry, state, queue = (request.query_params.get(name, "") for name in names)
        if not (task_id or entry):
            raise HTTPException(404)
        if not self._is_up():
            return self._render(request, "unavailable.html", section="task")
        rows = self._listing.find(task_id, entry, state, queue, _number(request, "near"))
        return self._render(
            request,
            "task.html",
            section=rows[0].state if rows else "task",
            task_id=task_id,
            rows=rows,
            revoked=self._revoked(rows[0].state) if rows else (),
            result=self._listing.result_state(task_id) if task_id else None,
        )

    def beat(self, request: Request) -> Response:
        if not self._is_up():
            return self._render(request, "unavailable.html", section="beat")
        entries = self._schedule.entries() if self._schedule else None
        return self._render(request, "beat.html", section="beat", entries=entries, now=time.time())

    def propose(self, request: Request) -> Response:
        """The address says what to do, and to which tasks, unless the form lists them."""
        action, state = (request.query_params.get(name, "") for name in ("action", "state"))
        if action not in (STATES.get(state, ()) if state else QUEUE_ACTIONS):
            raise HTTPException(400, "There is no such action.")
        if not self._is_up():
            raise HTTPException(503, "Nothing can be changed while the broker is down.")
        query, is_for_all = _query(request), request.query_params.get("scope") == "all"
        if state:
            back = link(f"/tasks/{state}", **structs.asdict(query))
            change = Change(action, state, back, query if is_for_all else None)
            chosen = self._listing.shown(() if is_for_all else request.state.form.getlist("key"))
            self._changes.propose(change, [row for row in chosen if row.state == state])
        else:
            names = [
                row.queue
                for row in self._monitor.snapshot.queues
                if printable(row.queue) == query.queue
                or (is_for_all and row.paused == (action == "resume"))
            ]
            self._changes.propose(change := Change(action, "", "/", queues=names))
        return RedirectResponse(f"/changes/{change.id}", 303)

    def change(self, request: Request) -> Response:
        change = self._change(request)
        return self._render(request, "change.html", section=change.state, change=change)

    def confirm(self, request: Request) -> Response:
        self._changes.confirm(change := self._change(request))
        return RedirectResponse(f"/changes/{change.id}", 303)

    def stop(self, request: Request) -> Response:
        has_begun = (change := self._change(request)).phase in ("running", "done")
        self._changes.stop(change)
        return RedirectResponse(f"/changes/{change.id}" if has_begun else change.back, 303)

    async def metrics(self, request: Request) -> Response:
        """It reads only the snapshot, so it answers even if every thread waits for the broker."""
        registry = CollectorRegistry()
        registry.register(SnapshotMetrics(self._monitor.snapshot))
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": content_type})

    def error(self, request: Request, error: Exception) -> Response:
        status, message = 503, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        return self._render(request, "error.html", status, section="", message=message, code=status)

    def _is_up(self) -> bool:
        return self._monitor.snapshot.status == "up"

    def _revoked(self, state: str) -> set[str]:
        sources = self._listing.sources
        return sources.revoked() if sources.is_paged(state) else set()

    def _change(self, request: Request) -> Change:
        if not (change := self._changes.get(request.path_params["id"])):
            raise HTTPException(404, "The dashboard no longer knows of that change.")
        return change

    def _render(self, request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
        return render(
            name,
            status,
            **self._constants,
            csrf=request.state.csrf,
            # The answer to a POST cannot be fetched again.
            is_live=request.method != "POST",
            snapshot=self._monitor.snapshot,
            counts=self._listing.sources.counts(),
            running_changes=self._changes.running(),
            **values,
        )


def _query(request: Request) -> Query:
    given = request.query_params
    texts = {name: given.get(name, "") for name in ("queue", "task", "exception")}
    return Query(given.get("q", "").strip(), **texts, within=_number(request, "within"))


def _number(request: Request, name: str) -> int:
    text = request.query_params.get(name) or "0"
    if not (text.isdecimal() and len(text) < 12):
        raise HTTPException(400, f"`{name}` must be a whole number.")
    return int(text)
