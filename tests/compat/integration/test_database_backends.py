"""A Celery app whose results are in PostgreSQL, which drops connections and restarts."""

import time

import pytest

from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

DJANGO = """
import os

from django.db import OperationalError, transaction
from django.db.models.signals import post_delete, post_save

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"

def lose_the_reply():
    raise OperationalError("the connection was lost after the commit")

def counted(sender, created=False, **_):
    if sender.__name__ == "ChordCounter" and not created and os.path.exists("lose-a-reply"):
        os.remove("lose-a-reply")
        transaction.on_commit(lose_the_reply)

post_save.connect(counted)
post_delete.connect(counted)
"""
SITE = """
import time
from celery import Celery, chord
from celery.backends.database import session
from tests.support import tasks
from tests.support.journal import Journal

app = Celery("site", broker={broker!r}, backend={backend!r})
# Celery's own retries would hide an outage that is as short as the test's.
app.conf.result_backend_max_retries = session.PREPARE_MODELS_MAX_RETRIES = 0
journal = Journal({directory!r})
tasks.register(app, journal)
app.tasks["celery.chord_unlock"].default_retry_delay = 0.1

@app.task(name="overrun", time_limit=0.3)
def overrun(token):
    journal.record(token)
    time.sleep(60)

@app.task(name="total")
def total(values, token):
    journal.record(token, values=values)

@app.task(name="start_chord")
def start_chord(token):
    header = [app.signature("hold", [f"{{token}}-member"]), app.signature("echo", [2])]
    chord(header, total.s(token).set(task_id=token)).delay()
"""
TABLES = {"django": "django_celery_results_taskresult", "sqlalchemy": "celery_taskmeta"}


def lose_replies_to_joins(client, database, project):
    """As the first member of one chord is counted, and the last of another. Returns the bodies."""
    flag, journal = project.directory / "lose-a-reply", project.journal
    counts = "SELECT count FROM django_celery_results_chordcounter"
    flag.touch()
    client.send_task("start_chord", ["first"])
    wait_until(lambda: not flag.exists())
    journal.release("first-member")
    journal.wait_for("first")
    client.send_task("start_chord", ["last"])
    wait_until(lambda: database.query(counts) == [(1,)])
    flag.touch()
    journal.release("last-member")
    journal.wait_for("last")
    return ["first", "last"]


@pytest.mark.parametrize("kind", TABLES)
def test_no_outcome_is_lost_and_no_task_repeated(kind, redis_url, database, project, journal):
    backend = "django-db" if kind == "django" else database.backend_url
    site = SITE.format(broker=redis_url, backend=backend, directory=str(project.directory))
    project.write("site_", DJANGO + site if kind == "django" else site)
    if kind == "django":
        apps, databases = ["django_celery_results"], {"default": database.django}
        project.write(
            "settings", f"SECRET_KEY = 'x'\nINSTALLED_APPS = {apps}\nDATABASES = {databases}"
        )
        assert project.run("python", "-m", "django", "migrate", "--settings", "settings")[0] == 0
    worker = project.start(OURS, "-A", "site_", "worker", "-c", "3", "-l", "info")
    client = project.app(redis_url, library=CELERY)
    worker.wait_for_log(" ready.")
    expected, ran, never_ran = {}, [], []

    def send(name, token, state, **options):
        client.send_task(name, [token], task_id=token, **options)
        expected[token] = state
        (never_ran if state == "REVOKED" else ran).append(token)

    def states():
        exists = database.query(f"SELECT to_regclass('{TABLES[kind]}')")[0][0]
        rows = dict(database.query(f"SELECT task_id, status FROM {TABLES[kind]}") if exists else ())
        return {token: rows.get(token) for token in expected}

    def go_through(stage, fault, recovery):
        client.send_task("start_chord", [body := f"{stage}-chord"])
        journal.wait_for(member := f"{body}-member")
        fault()
        journal.release(member)
        client.control.revoke(f"{stage}-revoked")
        for number in range(20):  # More than the service child has threads.
            send("record", f"{stage}-expired-{number}", "REVOKED", expires=0)
        send("overrun", f"{stage}-overrun", "FAILURE")
        send("record", f"{stage}-revoked", "REVOKED", countdown=60)
        send("record", f"{stage}-plain", "SUCCESS")
        expected[body] = "SUCCESS"
        ran.extend([body, member])
        recovery()
        wait_until(lambda: states() == expected)
        assert journal.runs(body)[0]["values"] == [member, 2]

    def restart():
        # From the task's process, and from the service child.
        worker.wait_for_log("cannot use the result backend", 2)
        # Longer than the worker goes on trying a write that is refused.
        since = time.monotonic()
        wait_until(lambda: time.monotonic() > since + 1)
        database.server.start()

    go_through("outage", database.server.stop, restart)
    go_through("dropped", database.drop_connections, lambda: None)
    if kind == "django":
        ran += lose_replies_to_joins(client, database, project)
    assert worker.stop() == 0
    assert {token: len(journal.runs(token)) for token in ran} == dict.fromkeys(ran, 1)
    assert [token for token in never_ran if journal.runs(token)] == []
    assert not [
        row
        for row in database.query(f"SELECT task_id FROM {TABLES[kind]}")
        if "celery-wire" in row[0]
    ]
