"""A Celery app under either worker, so that Celery's is the control for ours."""

import textwrap

import pytest

from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT

on_both_workers = pytest.mark.parametrize("program", [CELERY, OURS])
NODE = "node@test"


def only_in_worker(source):
    """Signals, commands and serializers belong to a process, and the test's loads the app too."""
    return '\nif "worker" in __import__("sys").argv:\n' + textwrap.indent(
        textwrap.dedent(source), "    "
    )


def start_worker(project, program, app, *options):
    quick = "--without-mingle", "--without-gossip"
    defaults = "-n", NODE, "-c", "1", "-l", "info", *quick
    worker = project.start(program, "-A", app.main, "worker", *defaults, *options)
    worker.wait_for_log(" ready.")
    return worker


def get(result, **options):
    return result.get(timeout=TIMEOUT, interval=0.02, **options)


def ask(app, command, **arguments):
    (reply,) = app.control.broadcast(command, arguments, [NODE], reply=True, timeout=TIMEOUT)
    return reply[NODE]
