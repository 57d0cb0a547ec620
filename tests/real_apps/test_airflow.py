"""Apache Airflow runs a DAG with its Celery executor, on our worker."""

import secrets
import sqlite3
from contextlib import closing

from celery_conform.servers.base import reserved_port
from tests.support.servers import is_listening

DAG = """
from pathlib import Path

from airflow.sdk import dag, task

@dag(schedule="@once")
def sums():
    @task
    def add(x, y):
        return x + y

    @task
    def write(total):
        Path({answer!r}).write_text(str(total))

    write(add(2, 3))

sums()
"""


def column(database, query):
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        return [value for (value,) in connection.execute(query)]


def test_a_dag_runs(redis_url, installed, stack, tmp_path, monkeypatch):
    port = stack.enter_context(reserved_port())
    api, answer = f"http://127.0.0.1:{port}", tmp_path / "answer"
    database, results = tmp_path / "airflow.db", tmp_path / "results.db"
    settings = {
        "CORE__EXECUTOR": "CeleryExecutor",
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "CORE__EXECUTION_API_SERVER_URL": f"{api}/execution/",
        "API__BASE_URL": api,
        "API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{database}",
        "CELERY__BROKER_URL": redis_url,
        "CELERY__RESULT_BACKEND": f"db+sqlite:///{results}",
        "CELERY__SYNC_PARALLELISM": "1",
        "METRICS__OTEL_ON": "False",
        "METRICS__STATSD_ON": "False",
        "TRACES__OTEL_ON": "False",
        "SENTRY__SENTRY_ON": "False",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AIRFLOW__{name}", value)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags" / "sums.py").write_text(DAG.format(answer=str(answer)))
    airflow = installed("airflow")
    airflow.run("airflow", "db", "migrate")
    airflow.run("airflow", "dags", "reserialize")

    address = "--host", "127.0.0.1", "--port", str(port)
    server = airflow.start("airflow", "api-server", "--apps", "execution", *address)
    # The log servers would listen on every interface.
    command = airflow.path("airflow"), "celery", "worker", "-c", "2", "--skip-serve-logs"
    worker = airflow.start("celery-wire", "run", *command)
    airflow.wait_until(lambda: is_listening(api) and " ready." in worker.log, server, worker)
    scheduler = airflow.start("airflow", "scheduler", "--skip-serve-logs")

    def runs():
        return column(database, "SELECT state FROM dag_run WHERE end_date IS NOT NULL")

    airflow.wait_until(runs, server, worker, scheduler)
    assert (runs(), answer.read_text()) == (["success"], "5")
    assert worker.stop() == 0
    assert column(results, "SELECT status FROM celery_taskmeta") == ["SUCCESS"] * 2
    assert "celery-wire worker " in worker.log
