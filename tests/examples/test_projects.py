"""The projects in examples/, started with the commands in their READMEs."""

import re
import shutil
from contextlib import suppress

import pytest
import requests

from celery_conform.servers.base import reserved_port
from tests.support.project import ROOT
from tests.support.waiting import TIMEOUT, wait_until


@pytest.fixture
def start(amqp_url, redis_url, project, stack, monkeypatch):
    """Call it with an example's name, to get the URL of its web server."""
    monkeypatch.setenv("CELERY_BROKER_URL", amqp_url)
    monkeypatch.setenv("CELERY_RESULT_BACKEND", redis_url)

    def start(name):
        leftovers = shutil.ignore_patterns("db.sqlite3")
        source = ROOT / "examples" / name
        shutil.copytree(source, project.directory, ignore=leftovers, dirs_exist_ok=True)
        port = str(stack.enter_context(reserved_port()))
        blocks = re.findall(r"^```sh\n(.*?)^```", (source / "README.md").read_text(), re.M | re.S)
        *preparations, worker, server = "".join(blocks).replace("8000", port).splitlines()
        for command in preparations:
            status, output = project.run(*command.split())
            assert status == 0, output
        project.start(*server.split())
        project.start(*worker.split(), "-c", "1").wait_for_log(" ready.")
        url = f"http://127.0.0.1:{port}"
        wait_until(lambda: _answers(url))
        return url

    return start


def _answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=TIMEOUT) is not None


def test_the_fastapi_service_returns_a_workers_report(start):
    url = start("fastapi")
    sent = requests.post(f"{url}/reports", json={"text": "To be, or not to be", "top": 2})
    assert sent.status_code == 202

    report = requests.get(f"{url}/reports/{sent.json()['id']}", params={"wait": TIMEOUT})
    assert report.json() == {"words": 6, "most_common": {"to": 2, "be": 2}}
    unknown = requests.get(f"{url}/reports/{'0' * 32}", params={"wait": 0.01})
    assert unknown.json() == {"detail": "There is no such report yet"}


def test_the_django_projects_task_updates_its_row(start):
    url = start("django")
    assert requests.post(f"{url}/articles", data={"text": "To be or not to be"}).json() == {"id": 1}

    assert wait_until(lambda: requests.get(f"{url}/articles/1").json()["words"]) == 6
