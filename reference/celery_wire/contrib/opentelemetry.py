"""OpenTelemetry spans for sending and running tasks, by its messaging conventions."""

from collections.abc import Iterator
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from celery_wire import App, Request, __version__
from celery_wire.contexts import contextmanager


def instrument(app: App, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace the app's tasks, with the global provider unless one is given.

    The context travels in the same headers as with OpenTelemetry's instrumentation of Celery.
    """
    tracer = trace.get_tracer("celery_wire", __version__, tracer_provider)
    app.inherited_headers |= propagate.get_global_textmap().fields

    def span(operation: str, kind: SpanKind, request: Request) -> Any:
        info = request.delivery_info
        destination = info["queue"] or info["exchange"]
        is_rabbitmq = (app.conf.broker_url or "").startswith(("amqp", "pyamqp"))
        attributes = {
            "messaging.system": "rabbitmq" if is_rabbitmq else "redis",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": destination,
            "messaging.message.id": request.message.id,
            "messaging.message.conversation_id": str(request.root_id),
            "celery.task_name": request.task,
            "celery.retries": request.retries,
        }
        return tracer.start_as_current_span(
            f"{operation} {destination}",
            kind=kind,
            attributes=attributes,
            # A retry is an exception too. Only `record` knows which ones are failures.
            record_exception=False,
            set_status_on_exception=False,
        )

    @app.before_send
    def create(request: Request, headers: dict[str, Any]) -> None:
        with span("create", SpanKind.PRODUCER, request):
            propagate.inject(headers)

    @app.around_task
    @contextmanager
    def process(request: Request) -> Iterator[None]:
        carrier = {k: v for k, v in request.headers.items() if isinstance(v, str)}
        token = context.attach(propagate.extract(carrier, context.get_current()))
        try:
            with span("process", SpanKind.CONSUMER, request):
                yield
        finally:
            context.detach(token)

    @app.on_task_failure
    def record(_: Request, error: BaseException) -> None:
        current = trace.get_current_span()
        current.set_status(StatusCode.ERROR)
        current.set_attribute("error.type", type(error).__qualname__)
        current.record_exception(error)

    @app.on_process_stop
    def flush() -> None:
        # A pool process runs no exit handlers. The API's own providers hold nothing to flush.
        getattr(tracer_provider or trace.get_tracer_provider(), "force_flush", bool)()
