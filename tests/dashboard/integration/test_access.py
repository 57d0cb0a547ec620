"""Who may look and who may change, and what the command prints."""

import re
import socket
import sys

import pytest

from celery_wire import App
from tests.support.commands import refused
from tests.support.dashboard import TOKEN, Client, links_in, text_of
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

PAUSE = "/changes?action=pause&queue=celery"


def test_only_metrics_is_open(redis_url, serve):
    signed_in = serve(redis_url)
    stranger = Client(signed_in.url)
    paths = ["/", "/tasks/failed", "/task?id=1", "/beat", "/static/live.js"]
    for path in [*paths, "/static/chart/Chart.bundle.js"]:
        assert stranger.request("GET", path).status_code == 401
        assert stranger.request("GET", path, params={"token": "wröng"}).status_code == 401
        for token, status in ((TOKEN, 200), (TOKEN[:-1], 401), ("", 401)):
            headers = {"Authorization": f"Bearer {token}".strip()}
            assert stranger.request("HEAD", path, headers=headers).status_code == status
    assert stranger.request("POST", PAUSE).status_code == 401
    assert stranger.wait_for_metrics(broker_up=1)

    answer = stranger.request(
        "GET", "//beat", params={"token": TOKEN, "a": 1}, allow_redirects=False
    )
    assert (answer.status_code, answer.headers["Location"]) == (303, "/beat?a=1")
    port = signed_in.url.rpartition(":")[2]
    cookie = rf"celery_wire_{port}=[0-9a-f]+; HttpOnly; Path=/; SameSite=lax"
    assert re.fullmatch(cookie, answer.headers["Set-Cookie"])
    page = stranger.request("GET", "/")
    assert "default-src 'none'; script-src 'self';" in page.headers["Content-Security-Policy"]
    assert (page.status_code, page.headers["Cache-Control"]) == (200, "no-store")


def test_a_change_needs_a_post_from_the_dashboard_and_a_confirmation(redis_url, serve):
    client = serve(redis_url)
    client.wait_for_metrics(queue_paused=0)
    change, question = client.propose(PAUSE)
    assert "Pause 1 queue?" in question
    confirm, csrf, own = f"{change}/confirm", client.csrf, {"Origin": client.url}
    assert client.request("GET", confirm).status_code == 405
    for token, headers in [
        ("", own),
        (csrf[::-1], own),
        (csrf, {}),
        (csrf, {"Origin": "null"}),
        (csrf, {"Origin": "http://127.0.0.1"}),
        (csrf, own | {"Sec-Fetch-Site": "same-site"}),
    ]:
        answer = client.request("POST", confirm, data={"csrf": token}, headers=headers)
        assert answer.status_code == 403
    cancelled, _ = client.propose(PAUSE)
    client.post(f"{cancelled}/stop")
    assert "Paused 0 queues" in client.confirm(cancelled)
    with App(broker=redis_url) as app:
        assert app.broker.admin.paused() == set()
        assert "Paused 1 queue" in client.confirm(change)
        assert app.broker.admin.paused() == {"celery"}

        reader = serve(redis_url, read_only=True)
        assert links_in(reader.wait_for("/", "celery paused"), "/changes") == []
        resume = "/changes?action=resume&queue=celery"
        answer = reader.request("POST", resume, data={"csrf": csrf}, headers={"Origin": reader.url})
        assert (answer.status_code, "read-only" in answer.text) == (403, True)

        client.wait_for_metrics(queue_paused=1)
        assert "Resumed 1 queue" in client.change("/changes?action=resume&scope=all")
        assert "Paused 1 queue" in client.confirm(change)  # Once more, which does nothing.
        assert app.broker.admin.paused() == set()

    for path, status in {"/tasks/lost": 404, "/tasks/failed?start=-1": 400, "/task": 404}.items():
        assert client.request("GET", path).status_code == status
    assert client.post("/changes?action=retry&state=running").status_code == 400
    assert client.post("/changes/0/confirm").status_code == 404


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_the_command_serves_an_apps_beat_entries(library, redis_url, project, monkeypatch):
    source = """
        app.add_periodic_task(0.2, app.signature("echo", [1]), name="often")
        app.add_periodic_task(3600, app.signature("echo", ["s3cret"]))
    """
    app = project.app(redis_url, None, source, library)
    if library == CELERY:
        monkeypatch.setenv("CELERY_WIRE_DASHBOARD_TOKEN", TOKEN)
    project.start(OURS, "-A", app.main, "beat")
    command = project.start(OURS, "-A", app.main, "dashboard", "--port", "0", "-t", "0.1")
    wait_until(lambda: re.search(r"Dashboard: .*\n", command.log) or not command.running)
    url, rest = re.search(r"Dashboard: (http://127\.0\.0\.1:\d+)(.*)\n", command.log).groups()
    client = Client(url)
    if library == CELERY:
        assert "token=" not in rest
        client.get("/", token=TOKEN)
    else:
        client.get(rest)

    def has_run():
        text = text_of(client.get("/beat"))
        return re.search(r"often echo every \S+( s)? (now|\d+ \w+ ago) \d{4}-", text) and text

    text = wait_until(has_run)
    assert re.search(r"echo\(\.\.\.\) echo [^(]* none on record in \d+ min", text)
    assert "s3cret" not in text
    assert command.stop() == 0
    assert command.log.count("token") == 1


def test_the_command_says_why_it_cannot_start(redis_url, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"cannot listen on port {port}" in refused(redis_url, "dashboard", "--port", port)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "needs uvicorn: pip install 'celery-wire[dashboard]'" in refused(redis_url, "dashboard")
