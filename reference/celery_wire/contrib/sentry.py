"""Reporting failed tasks to Sentry, and continuing its traces through tasks."""

from collections.abc import Iterator
from typing import Any

import sentry_sdk
from sentry_sdk.utils import event_from_exception

from celery_wire import App, Request
from celery_wire.contexts import contextmanager


def instrument(app: App) -> None:
    """Report through the client that `sentry_sdk.init` sets up, before or after this call.

    The trace travels in the same headers as with Sentry's integration of Celery.
    """
    app.inherited_headers |= {"sentry-trace", "baggage"}

    @app.before_send
    def propagate(_: Request, headers: dict[str, Any]) -> None:
        if parent := sentry_sdk.get_traceparent():
            headers["sentry-trace"] = parent
            # OpenTelemetry has a share in this header.
            items = str(headers.get("baggage", "")).split(",")
            others = [item for item in items if not item.strip().startswith("sentry-")]
            if baggage := ",".join(filter(None, [*others, sentry_sdk.get_baggage()])):
                headers["baggage"] = baggage

    @app.around_task
    @contextmanager
    def process(request: Request) -> Iterator[None]:
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_tag("celery_task_id", request.id)
            scope.set_context("task", {"name": request.task, "retries": request.retries})
            carrier = {k: v for k, v in request.headers.items() if isinstance(v, str)}
            sentry_sdk.continue_trace(carrier)
            attributes = {"sentry.op": "queue.process", "messaging.message.id": request.id}
            with sentry_sdk.start_span(name=request.task, parent_span=None, attributes=attributes):
                yield

    @app.on_task_failure
    def capture(request: Request, error: BaseException) -> None:
        if span := sentry_sdk.get_current_span():
            span.status = "error"
        mechanism = {"type": "celery_wire", "handled": False}
        event, hint = event_from_exception(error, mechanism)
        if request.message.hides_arguments:
            for exception in event["exception"]["values"]:
                for frame in exception.get("stacktrace", {}).get("frames", ()):
                    frame.pop("vars", None)
        sentry_sdk.capture_event(event, hint=hint)

    # A pool process runs no exit handlers.
    app.on_process_stop(sentry_sdk.flush)
