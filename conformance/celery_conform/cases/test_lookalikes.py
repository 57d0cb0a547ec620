"""Values, names and messages that a library can take for something else, and "correct"."""

from celery_conform.cases import checks
from celery_conform.cases.samples import exactly
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import raises

# Text that a decoder could revive, trim or normalize, and keys whose style it could change.
TEXTS = ["2026-01-02T03:04:05+05:30", "1e3", "true", " padded ", "e\u0301", "a\r\nb", "<a>&amp;"]
KEYWORDS = {"userId": 1, "user_id": 2, "USER": 3, "unset": None}
# The object at the end is a positional argument, and not the keyword arguments.
CALLS = [([*TEXTS, None], KEYWORDS), ([[1, 2]], {}), ([1, KEYWORDS], {})]
# The last is a key that every JavaScript object has.
SIMILAR_NAMES = [PROBE_TASK.upper(), "other.probe", "probe", f"{PROBE_TASK}2", "constructor"]


@checks("ENC-003", "TASK-005", "TASK-006")
def test_sends_arguments_as_they_were_given(producer):
    for args, kwargs in CALLS:
        message = producer.send(*args, kwargs=kwargs or None)
        sent_args, sent_kwargs = message.arguments
        # Another case checks how absent keyword arguments are written.
        sent = [sent_args, sent_kwargs or {}]
        assert exactly(sent) == exactly([args, kwargs])


@checks("ENC-005", "TASK-012")
def test_gives_the_task_arguments_as_they_were_sent(worker):
    for args, kwargs in CALLS:
        report = worker.send(args=args, kwargs=kwargs).runs().report
        assert exactly([report["args"], report["kwargs"]]) == exactly([args, kwargs])


@checks("TASK-018", "TASK-027")
def test_runs_no_task_under_a_similar_name(worker):
    for name in SIMILAR_NAMES:
        worker.send(name=name).never_runs()


@checks("TASK-011")
def test_runs_a_new_message_with_the_id_of_a_failed_task(worker):
    first = worker.send(raises("it broke"))
    first.runs()
    worker.catch_up()
    worker.send(task_id=first.id).runs()
