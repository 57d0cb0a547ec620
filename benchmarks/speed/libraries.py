"""The libraries that are compared, and the command that starts each one's worker."""

# The name in options and samples, and the heading of the column.
LIBRARIES = {
    "reference": "Celery Wire",
    "celery": "Celery",
    "dramatiq": "dramatiq",
    "taskiq": "taskiq",
}
# One more kind of worker: ours, running the unchanged Celery app.
CELERY_APP = "celery_app"

# Each ends with the option that takes the number of processes.
_COMMANDS = {
    "reference": "celery-wire -A {apps}.with_reference worker -c",
    CELERY_APP: "celery-wire -A {apps}.with_celery worker -c",
    "celery": "celery -A {apps}.with_celery worker -c",
    "dramatiq": "dramatiq {apps}.with_dramatiq --processes",
    "taskiq": "taskiq worker {apps}.with_taskiq:broker --log-level WARNING --workers",
}


def worker_command(kind: str, processes: int) -> list[str]:
    """`kind` is a library, or CELERY_APP."""
    return [*_COMMANDS[kind].format(apps="benchmarks.speed.apps").split(), str(processes)]
