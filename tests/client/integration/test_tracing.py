"""One trace follows a workflow through our workers and Celery's, and Sentry hears of failures."""

from celery_wire import chord
from tests.support.project import CELERY
from tests.support.waiting import TIMEOUT, wait_until

SPANS_TO_JOURNAL = """
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class ToJournal(SpanProcessor):
        def on_end(self, span):
            journal.record(
                "span",
                name=span.name,
                task=span.attributes["celery.task_name"],
                trace=span.context.trace_id,
                id=span.context.span_id,
                parent=span.parent and span.parent.span_id,
                error=span.attributes.get("error.type"),
            )

    provider = TracerProvider()
    provider.add_span_processor(ToJournal())
"""
OURS_TRACED = """
    from celery_wire.contrib.opentelemetry import instrument
    instrument(app, provider)
"""
CELERY_TRACED = """
    import sys
    if "worker" in sys.argv:
        from opentelemetry.instrumentation.celery import CeleryInstrumentor
        CeleryInstrumentor().instrument(tracer_provider=provider)
"""


def test_one_trace_crosses_celerys_worker_and_ours(redis_url, project, journal):
    app = project.app(redis_url, redis_url, SPANS_TO_JOURNAL + OURS_TRACED)
    theirs = project.app(redis_url, redis_url, SPANS_TO_JOURNAL + CELERY_TRACED, library=CELERY)
    project.worker(app)
    project.worker(theirs, "-Q", "theirs")
    echo, fail = app.tasks["echo"], app.tasks["fail"]
    flow = echo.s(1) | echo.s().set(queue="theirs") | echo.s() | chord([echo.s()], fail.s())
    flow.delay().get(TIMEOUT, propagate=False)
    spans = wait_until(lambda: len(journal.runs("span")) == 9 and journal.runs("span"))
    by_id = {span["id"]: span for span in spans}
    (span,) = (span for span in spans if span["error"] == "OutOfStock")
    ancestry = [span["name"]]
    while span := by_id.get(span["parent"]):
        ancestry.insert(0, span["name"])
    assert len({span["trace"] for span in spans}) == 1
    assert ancestry == [
        *("create celery", "process celery", "create theirs", "run/echo", "apply_async/echo"),
        *("process celery", "create celery", "process celery"),
    ]


SENTRY = """
    import sys
    from celery_wire.contrib.sentry import instrument
    instrument(app)

    if "worker" in sys.argv:
        import sentry_sdk
        from sentry_sdk.transport import Transport

        class ToJournal(Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    journal.record(
                        "sentry",
                        error=event["exception"]["values"][0]["type"],
                        task=event["tags"]["celery_task_id"],
                        has_secret="made-up" in str(event["exception"]["values"][0]["stacktrace"]),
                        trace=event["contexts"]["trace"]["trace_id"],
                    )

        sentry_sdk.init(transport=ToJournal(), auto_enabling_integrations=False)
"""


def test_sentry_gets_a_failure_in_its_senders_trace_and_no_retry(redis_url, project, journal):
    app = project.app(redis_url, redis_url, SENTRY)
    project.worker(app)
    sent = []
    app.before_send(lambda _, headers: sent.append(headers["sentry-trace"].partition("-")[0]))
    result = (
        app.tasks["retry_once"].s() | app.tasks["fail"].s("made-up").set(argsrepr="()")
    ).delay()
    result.get(TIMEOUT, propagate=False)
    (event,) = journal.runs("sentry")
    assert (event["error"], event["task"], [event["trace"]]) == ("OutOfStock", result.id, sent)
    assert not event["has_secret"]
