"""A Celery app's own serializers and compression, which only child processes use."""

import uuid

import pytest

from tests.support.celery_apps import ask, get, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until

PICKLE = {"task_serializer": "pickle", "result_serializer": "pickle", "accept_content": ["pickle"]}
WATCHED = """
import os, pickle
from kombu.serialization import register

def loads(data):
    journal.record("decoded")
    return pickle.loads(data)

register("pickle", pickle.dumps, loads, "application/x-python-serialize", "binary")
"""


@pytest.fixture(autouse=True)
def allow_pickle_as_root(monkeypatch):
    monkeypatch.setenv("C_FORCE_ROOT", "1")


def test_an_app_that_accepts_only_pickle(broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url, only_in_worker(WATCHED), CELERY, **PICKLE)
    worker = start_worker(project, OURS, app)
    echo, value = app.tasks["echo"], {frozenset({1}): (2, 3j)}
    assert get((echo.s(value) | echo.s()).apply_async(countdown=0.2)) == value
    assert get(echo.apply_async([value], compression="brotli")) == value
    app.conf.task_protocol = 1
    headers, properties, body, _ = app.amqp.as_task_v1("old", "echo", [value], {})
    with app.producer_or_acquire() as producer:
        producer.publish(body, "celery", headers=headers, serializer="pickle", **properties)
    assert get(app.AsyncResult("old")) == value

    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    assert [each["id"] for each in ask(app, "active")] == [held.id]
    held.revoke(terminate=True)
    wait_until(lambda: held.state == "REVOKED")
    refused = echo.apply_async([1], serializer="json")
    assert "ContentDisallowed" in repr(get(refused, propagate=False))
    assert worker.pid not in {run["pid"] for run in journal.runs("decoded")}


def test_our_commands_neither_unpickle_nor_send_what_the_app_refuses(redis_url, project):
    app = project.app(redis_url, redis_url, "", CELERY, **PICKLE)
    for command in (["result", "any"], ["inspect", "ping"]):
        status, output = project.run(OURS, "-A", app.main, *command)
        assert (status, "neither json nor msgpack" in output) == (1, True)


def test_a_peer_that_accepts_only_pickle_survives_our_start(redis_url, project):
    app = project.app(redis_url, redis_url, "", CELERY, **PICKLE)
    theirs = project.worker(app)
    app.control.revoke("earlier", reply=True, limit=1, timeout=TIMEOUT)
    ours = project.start(OURS, "-A", app.main, "worker", "-c", "1", "-n", "node@test", "-l", "info")
    ours.wait_for_log(" ready.")
    assert (ask(app, "revoked"), theirs.running) == (["earlier"], True)


def test_the_apps_own_json_codec_and_ids_that_are_not_text(redis_url, project):
    source = """
        import json
        from kombu.serialization import register
        loads = lambda text: json.loads(text, parse_float=str)
        register("json", json.dumps, loads, "application/json", "utf-8")
    """
    app = project.app(redis_url, redis_url, only_in_worker(source), CELERY)
    start_worker(project, OURS, app)
    assert get(app.send_task("echo", [1.5])) == "1.5"
    task_id = uuid.uuid4()
    sender = project.app(redis_url, None, "", CELERY)
    sender.send_task("echo", [2], task_id=task_id, headers={"ignore_result": False})
    assert get(app.AsyncResult(str(task_id))) == 2
    sender.control.revoke([revoked := uuid.uuid4(), 8], reply=True, limit=1, timeout=TIMEOUT)
    assert sorted(ask(app, "revoked")) == sorted([str(revoked), "8"])
    sender.send_task("echo", [3], task_id=7, headers={"ignore_result": False})
    assert get(app.AsyncResult("7")) == 3
