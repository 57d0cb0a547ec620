"""A Celery app logs, and reports its errors, as it does under Celery's worker."""

import re

from tests.support.celery_apps import get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY

TASKS = """
import logging, time
from celery import signals
from celery.utils.log import get_task_logger

@app.task(name="speak")
def speak():
    print("printed")
    get_task_logger(__name__).info("logged")

@app.task(name="nap")
def nap():
    time.sleep(60)

class Alert(logging.Handler):
    def emit(self, record):
        journal.record("alert", logger=record.name, raised=bool(record.exc_info))

@signals.after_setup_logger.connect
def add_alert(**_):
    logging.getLogger("celery").addHandler(Alert(logging.ERROR))

@signals.celeryd_init.connect
def start_sentry(**_):
    import sentry_sdk
    from sentry_sdk.transport import Transport

    class ToJournal(Transport):
        def capture_envelope(self, envelope):
            for error in (envelope.get_event() or {}).get("exception", {}).get("values", []):
                journal.record("sentry", error=[error["type"], error["mechanism"]["type"]])

    sentry_sdk.init(transport=ToJournal())
"""


@on_both_workers
def test_records_formats_and_sentry(program, redis_url, project, journal):
    formats = {
        "worker_log_format": "%(name)s|%(levelname)s|%(processName)s|%(message)s",
        "worker_task_log_format": "task|%(task_name)s|%(message)s",
    }
    app = project.app(redis_url, redis_url, only_in_worker(TASKS), CELERY, **formats)
    worker = start_worker(project, program, app)
    get(app.send_task("speak", task_id="one"))
    get(app.send_task("fail", task_id="two"), propagate=False)
    get(app.send_task("nap", task_id="three", time_limit=0.2), propagate=False)
    worker.wait_for_log("Hard time limit")
    assert worker.stop() == 0
    log = re.sub(r"in [\d.e-]+s", "in Ns", worker.log)
    for line in (
        "celery.worker.strategy|INFO|MainProcess|Task speak[one] received",
        "celery.redirected|WARNING|ForkPoolWorker-1|printed",
        "task|speak|logged",
        "celery.app.trace|INFO|ForkPoolWorker-1|Task speak[one] succeeded in Ns: None",
        "celery.app.trace|ERROR|ForkPoolWorker-1|Task fail[two] raised unexpected: OutOfStock()",
        "celery.worker.request|ERROR|MainProcess|Hard time limit (0.2s) exceeded for nap[three]",
    ):
        assert log.splitlines().count(line) == 1, line
    first = journal.runs("alert")[0]
    assert (first["logger"], first["raised"]) == ("celery.app.trace", True)
    assert journal.runs("sentry")[0]["error"] == ["OutOfStock", "celery"]
