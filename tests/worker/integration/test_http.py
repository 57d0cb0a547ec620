"""`worker --http`: liveness, readiness and metrics."""

import re
import socket

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from celery_conform import servers
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import ready_worker, start_worker

SOURCE = """
@app.task(name="raises")
def raises():
    raise ValueError("on purpose")
"""


class Http:
    def __init__(self, worker):
        self.port = int(re.search(r"Serving HTTP at 127.0.0.1:(\d+)", worker.log)[1])

    def get(self, path):
        with requests.Session() as session:
            session.trust_env = False
            reply = session.get(f"http://127.0.0.1:{self.port}{path}", timeout=TIMEOUT)
        return reply.status_code, reply.text.strip()

    def wait_for(self, status, words):
        wait_until(lambda: (got := self.get("/ready"))[0] == status and words in got[1])
        assert self.get("/live") == (200, "live")

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1] + "\n")
        return {
            (each.name.removeprefix("celery_wire_"), *sorted(each.labels.values())): each.value
            for family in families
            for each in family.samples
        }


def test_metrics_count_outcomes_and_make_no_series_for_unknown_names(redis_url, project):
    app = project.app(redis_url, redis_url, SOURCE)
    http = Http(ready_worker(project, app, "--http", "127.0.0.1:0"))
    results = [app.send_task(name) for name in ("raises", "made-up-1", "made-up-2")]
    results += [app.send_task("echo", [1]), app.send_task("echo", [2], countdown=0.05)]
    for result in results:
        result.get(timeout=TIMEOUT, propagate=False)
    # A result can be read before the worker has counted its task.
    wait_until(lambda: sum(v for k, v in http.samples().items() if k[0] == "tasks_total") == 5)
    wait_until(lambda: http.samples()["quarantined_total", "celery"] == 2)
    samples = http.samples()
    assert {k[1:]: v for k, v in samples.items() if k[0] == "tasks_total" and v} == {
        ("celery", "echo", "succeeded"): 2,
        ("celery", "failed", "raises"): 1,
        ("(unknown)", "celery", "failed"): 2,
    }
    assert samples["task_run_seconds_count", "celery", "echo"] == 2
    assert samples["queue_wait_seconds_count", "celery"] == 2
    assert samples["eta_lateness_seconds_bucket", "+Inf", "celery"] == 1
    assert (samples["pool_size", "prefork"], samples["pool_busy", "prefork"]) == (1, 0)
    assert samples["redeliveries_total", "celery"] == samples["reconnects_total",] == 0
    assert "made-up" not in http.get("/metrics")[1]
    assert http.get("/")[0] == 404


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_ready_needs_the_broker_and_the_backend_and_live_does_not(library, project, journal):
    with servers.start("redis", "local") as broker, servers.start("redis", "local") as backend:
        app = project.app(broker.url, backend.url, "", library)
        worker = ready_worker(project, app, "--http", "127.0.0.1:0", "--health-file", "w.health")
        http = Http(worker)
        http.wait_for(200, "ready")
        wait_until((project.directory / "w.health").exists)

        app.send_task("hold", ["a"])
        journal.wait_for("a")
        with backend.read_only():
            journal.release("a")
            http.wait_for(503, "")
            wait_until(lambda: not (project.directory / "w.health").exists())
        http.wait_for(200, "ready")

        broker.stop()
        http.wait_for(503, "not connected to the broker")
        broker.resume()
        http.wait_for(200, "ready")
        assert http.samples()["reconnects_total",] >= 1
        project.close()


def test_an_idle_worker_is_not_ready_if_its_backend_refuses_it(redis_url, project):
    app = project.app(redis_url, redis_url.replace("//", "//nobody:wrong@"))
    Http(ready_worker(project, app, "--http", "127.0.0.1:0")).wait_for(503, "cannot be used")


def test_idle_and_broken_connections_keep_no_probe_out(redis_url, project, stack):
    worker = ready_worker(project, project.app(redis_url), "--http", "127.0.0.1:0")
    http = Http(worker)
    for number in range(100):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", http.port)))
        client.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n" if number % 10 == 0 else b"GET")
    http.wait_for(200, "ready")
    assert worker.stop() == 0
    assert "Traceback" not in worker.log


def test_an_address_that_cannot_be_used_is_named(redis_url, project):
    worker = start_worker(project, project.app(redis_url), "--http", "9808")
    assert (worker.wait(), "give it as HOST:PORT" in worker.log) == (1, True)
