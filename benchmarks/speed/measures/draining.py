"""How fast a worker with two processes empties a queue on a broker of the same machine."""

from dataclasses import replace

from benchmarks.speed.libraries import CELERY_APP, LIBRARIES
from benchmarks.speed.namespace import empty_namespace
from benchmarks.speed.rates import drain
from benchmarks.speed.round import Round

RATE_ROW = "Draining a native app (tasks/s)"
CELERY_APP_ROW = "Draining a default Celery app (tasks/s)"


def empty_tasks(this: Round) -> None:
    for kind in this.in_turn(*LIBRARIES, CELERY_APP):
        producer = "celery" if kind in ("reference", CELERY_APP) else kind
        with empty_namespace(this.broker) as namespace:
            sent = namespace.produce(producer, "send", this.tasks)
            drained = drain(this.broker, namespace, kind, this.tasks)
        this.add_by_app(RATE_ROW, CELERY_APP_ROW, kind, drained.rate)
        if kind != CELERY_APP:
            this.add("Start to first task (s)", kind, drained.start_seconds)
            this.add("Memory (MiB)", kind, drained.memory_mib)
            this.add("Broker CPU (µs/task)", kind, drained.broker_microseconds)
        if producer != "celery":
            this.add("Sending one at a time (tasks/s)", kind, sent)


def with_acks_late(this: Round) -> None:
    for kind in this.in_turn(CELERY_APP, "celery"):
        with empty_namespace(this.broker) as namespace:
            namespace.produce("celery", "send", this.tasks)
            rate = drain(this.broker, replace(namespace, acks_late=True), kind, this.tasks).rate
        library = "reference" if kind == CELERY_APP else kind
        this.add("Draining a Celery app with `acks_late` (tasks/s)", library, rate)


def with_results(this: Round) -> None:
    count = this.tasks // 2
    for library in this.in_turn("reference", "celery"):
        with empty_namespace(this.broker, this.backend) as namespace:
            # A producer with a backend would subscribe to every result, and then leave.
            replace(namespace, backend=None).produce("celery", "send", count)
            rate = drain(this.broker, replace(namespace, events=True), library, count).rate
        this.add("Draining with results and events (tasks/s)", library, rate)


def with_metrics(this: Round) -> None:
    """Our producer sends these, since its time of sending makes one more histogram to update."""
    rates, count = {}, this.tasks * 3
    for choice in this.in_turn("with", "without"):
        with empty_namespace(this.broker) as namespace:
            namespace.produce("reference", "send_batch", count)
            options = ("--http", "127.0.0.1:0") if choice == "with" else ()
            rates[choice] = drain(this.broker, namespace, "reference", count, *options).rate
    this.add(
        "Draining with metrics (ratio to without)", "reference", rates["with"] / rates["without"]
    )


def slow_tasks(this: Round) -> None:
    _compare(this, "10 ms tasks (tasks/s)", 600, seconds=0.01)


def large_arguments(this: Round) -> None:
    _compare(this, "1 MB argument (tasks/s)", 200, size=10**6)


def backlogs(this: Round) -> None:
    for count in (20_000, 200_000):
        with empty_namespace(this.broker) as namespace:
            namespace.produce("reference", "send_batch", count)
            drained = drain(this.broker, namespace, "reference", count)
        this.add(f"Backlog of {count:,} (tasks/s)", "reference", drained.rate)
        this.add(f"Backlog of {count:,} (MiB)", "reference", drained.memory_mib)


def _compare(this: Round, row: str, count: int, seconds: float = 0, size: int = 0) -> None:
    for library in this.in_turn("reference", "celery"):
        with empty_namespace(this.broker) as namespace:
            namespace.produce("celery", "send", count, seconds, size)
            this.add(row, library, drain(this.broker, namespace, library, count).rate)
