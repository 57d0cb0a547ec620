"""The lists of tasks and what can be done to them, on both brokers and with Celery's worker."""

import html
import re
import threading

import pytest

from celery_wire import App
from celery_wire.dashboard import actions, changes, listing
from tests.support import failures
from tests.support.dashboard import button, keys_in, links_in, text_of
from tests.support.project import CELERY
from tests.support.waiting import TIMEOUT, wait_until

MARKUP = "<img src=x onerror=alert(1)>\"'</pre>{{7*7}}"


@pytest.fixture
def app(broker_url):
    with App(broker=broker_url) as app:
        yield app


def test_failures_are_grouped_paged_retried_and_dropped(broker_url, app, serve):
    failures.keep(app, [f"Timeout({n})" for n in range(55)], "charge")
    failures.keep(app, ["KeyError('a')", "KeyError('b')"], "charge", age=7200)
    failures.keep(app, ["Timeout('m')"], "mail")
    client = serve(broker_url)
    page = client.wait_for("/tasks/failed", "58 tasks")
    groups = re.findall(r"(charge|mail) (Timeout|KeyError) (\d+) ", text_of(page))
    assert groups == [
        ("charge", "Timeout", "55"),
        ("charge", "KeyError", "2"),
        ("mail", "Timeout", "1"),
    ]
    last = client.get(links_in(page, "/tasks/failed?start")[0])
    assert (len(keys_in(page)), len({*keys_in(page), *keys_in(last)})) == (50, 58)
    assert len(keys_in(client.get("/tasks/failed", q="keyerror CHARGE"))) == 2
    assert "56 tasks found" in client.get("/tasks/failed", within=3600)

    group = {"task": "charge", "exception": "Timeout"}
    change, question = client.propose(
        button(page, action="retry", state="failed", scope="all", **group)
    )
    assert "Retry 55 failed tasks?" in question
    failures.keep(app, ["Timeout('later')"], "charge")
    assert "Retried 55 failed tasks" in client.confirm(change)
    assert "Dropped 2 failed tasks" in client.change(
        "/changes?action=drop&state=failed", keys_in(last)[-2:]
    )
    assert failures.reasons(app) == ["Timeout('m')", "Timeout('later')"]
    client.wait_for_metrics(queue_ready=55, queue_failed=2)


def test_what_users_wrote_stays_text_and_hidden_arguments_stay_hidden(broker_url, app, serve):
    odd = f"{MARKUP}\x1b\u202e"
    shown = {"argsrepr": odd, "kwargsrepr": "{}"}
    failures.keep(app, [odd], odd, padding=30, traceback=f"first\n{odd}", **shown)
    app.send_task(odd, ["x" * 30], task_id=odd, **shown)
    app.control.pause(odd)
    client = serve(broker_url)
    escaped = f"{MARKUP}\\x1b\\u202e"
    pages = [client.wait_for("/", f"{escaped} paused"), client.wait_for("/tasks/failed", "1 task")]
    pages.append(client.get(links_in(pages[1], "/task?")[0]))
    assert f"Traceback first {escaped}" in text_of(pages[-1])
    if app.broker.admin.lists_tasks:
        pages.append(client.get("/tasks/waiting"))
        pages.append(client.get(links_in(pages[-1], "/task?")[0]))
        assert "Ahead of it 0 tasks" in text_of(pages[-1])
    else:
        client.wait_for("/tasks/waiting", "1 ready task cannot be listed")
    pages.append(client.get("/tasks/failed", q=escaped, task=escaped))
    change, question = client.propose(links_in(pages[-1], "/changes?action=retry")[0])
    assert "Retry 1 failed task?" in question
    for page in [*pages, client.get(change)]:
        assert escaped in html.unescape(page)
        assert not re.search(r"<img src=x|\"'<|\x1b|\u202e|xxxxx", page)
    for state in ("failed", "waiting"):
        assert "Nothing matches" in client.get(f"/tasks/{state}", q="xxxxx")
    assert "Resumed 1 queue" in client.change(button(pages[0], action="resume", queue=escaped))
    assert app.broker.admin.paused() == set()


def test_a_long_queue_is_searched_in_parts_and_looking_leaves_it_alone(
    redis_url, serve, monkeypatch, stack
):
    monkeypatch.setattr(listing, "MOST_SEARCHED", 60)
    monkeypatch.setattr(listing, "_SEARCH_SECONDS", TIMEOUT)
    app = stack.enter_context(App(broker=redis_url))
    for number in range(130):
        app.send_task("rare" if number in (3, 70, 125) else "usual", task_id=f"t{number}")

    def queued():
        return [each.message.headers["id"] for each in app.broker.admin.ready("celery")]

    client = serve(redis_url)
    client.wait_for("/tasks/waiting", "51 to 100 of 130", start=50)
    page = client.get("/tasks/waiting", q="rare")
    assert "Searched 1 to 60 of 130" in text_of(page)
    further = client.get(links_in(page, "/tasks/waiting?start")[0])
    assert "rare t70" in text_of(further)
    change, question = client.propose(
        button(page, action="drop", state="waiting", scope="all", q="rare")
    )
    assert "Drop 3 waiting tasks?" in question
    assert queued() == [f"t{number}" for number in range(130)]

    app.send_task("rare", task_id="t130")
    assert "Dropped 3 waiting tasks" in client.confirm(change)
    assert queued() == [f"t{number}" for number in range(131) if number not in (3, 70, 125)]
    first = keys_in(client.wait_for("/tasks/waiting", "128 tasks"))[:1]
    assert "Revoked 1 waiting task" in client.change("/changes?action=revoke&state=waiting", first)
    assert [each.ids for each, _ in app.broker.revocations.read()] == [["t0"]]
    client.wait_for("/tasks/waiting", "usual t0 revoked")


def test_a_long_change_shows_its_progress_and_can_be_stopped(redis_url, serve, monkeypatch, stack):
    is_target, may_go_on = actions._is_target, threading.Event()

    def slowly(change, *entry):
        assert change.found < 2 or may_go_on.wait(5 * TIMEOUT)
        return is_target(change, *entry)

    monkeypatch.setattr(actions, "_is_target", slowly)
    monkeypatch.setattr(changes, "_PATIENCE", 0)
    stack.callback(may_go_on.set)
    app, client = stack.enter_context(App(broker=redis_url)), serve(redis_url)
    for _ in range(5):
        app.send_task("echo")
    client.wait_for_metrics(queue_ready=5)
    monkeypatch.setattr(actions, "_MOST_REVOKED", 4)
    assert (
        "Drop them instead" in client.propose("/changes?action=revoke&state=waiting&scope=all")[1]
    )
    change, _ = client.propose("/changes?action=drop&state=waiting&scope=all")
    client.post(f"{change}/confirm")
    client.wait_for(change, "Dropping 5 waiting tasks 2 so far")
    client.wait_for("/", "In progress: drop, 2 of 5 waiting tasks")
    client.post(f"{change}/stop")
    may_go_on.set()
    client.wait_for(change, "Dropped 2 waiting tasks It was stopped")
    assert app.broker.admin.counts("celery").ready == 3


def test_running_parked_failed_and_quarantined_tasks(
    broker_url, redis_url, project, journal, serve
):
    app = project.app(broker_url, redis_url)
    project.worker(app)
    client = serve(broker_url, timeout=0.3)
    (app.signature("fail", ["sold out"]) | app.signature("echo")).delay()
    app.send_task("undeployed")
    for token in ("soon", "never", "kept"):
        app.send_task("record", [token], countdown=600)
    held = app.send_task("hold", ["held"], argsrepr="(hidden,)")
    client.wait_for_metrics(queue_parked=3, queue_running=1, queue_quarantined=1, workers=1)

    page = client.wait_for("/tasks/running", "(hidden,)")
    client.wait_for(links_in(page, "/task?")[0], "Running Revoke")
    client.change(button(page, action="revoke", state="running"), keys_in(page))
    wait_until(lambda: held.state == "REVOKED")

    def change_parked(action, token):
        page = client.wait_for("/tasks/parked", "1 task found", q=token)
        everything = button(page, action=action, state="parked", scope="all", q=token)
        change = wait_until(lambda: "1 parked" in (c := client.propose(everything))[1] and c[0])
        assert "1 parked task" in client.confirm(change)

    change_parked("drop", "never")
    assert "('never',)" not in text_of(client.wait_for("/tasks/parked", "('kept',)"))
    change_parked("run-now", "soon")
    journal.wait_for("soon")
    client.wait_for_metrics(queue_parked=1)
    assert journal.runs("never") == journal.runs("kept") == []

    page = client.wait_for("/tasks/failed", "fail OutOfStock 1")
    page = client.wait_for(links_in(page, "/task?")[0], "raise OutOfStock(*args)")
    change, question = client.propose(button(page, action="retry", state="failed"), keys_in(page))
    assert "Later steps and callbacks run if it succeeds" in question
    assert "Retried 1 failed task For 1 of them: Later steps" in client.confirm(change)

    before = keys_in(client.wait_for("/tasks/quarantined", "undeployed"))
    outcome = client.change("/changes?action=replay&state=quarantined", before)
    assert "Replayed 1 quarantined message" in outcome
    if app.broker.admin.lists_tasks:  # On RabbitMQ a drop from quarantine takes 10 s.
        again = wait_until(lambda: {*keys_in(client.get("/tasks/quarantined"))} - {*before})
        client.change("/changes?action=drop&state=quarantined", again)
        assert app.broker.admin.quarantine.count("celery") == 0


def test_a_fleet_of_celerys_own_workers(broker_url, project, journal, serve):
    app = project.app(broker_url, library=CELERY)
    project.worker(app, "-E", "-n", "theirs@test", "--heartbeat-interval", "1")
    client = serve(broker_url, timeout=0.3)
    client.wait_for("/", "theirs@test Celery 5.")
    app.send_task("fail", ["sold out"], argsrepr="(<item>,)")
    page = client.wait_for("/tasks/failed", "not kept (<item>,) OutOfStock('sold out')")
    assert keys_in(page) == []
    client.wait_for(links_in(page, "/task?")[0], "raise OutOfStock(*args)")

    hidden = {"argsrepr": "(hidden,)"}
    app.send_task("hold", ["s3cret"], **hidden)
    journal.wait_for("s3cret")
    app.send_task("record", ["s3cret-revoked"], **hidden)
    app.send_task("echo", ["s3cret"], countdown=600, **hidden)
    pages = {
        state: client.wait_for(f"/tasks/{state}", "theirs@test")
        for state in ("running", "parked", "waiting")
    }
    assert not any("s3cret" in page for page in pages.values())
    change, question = client.propose(
        "/changes?action=revoke&state=waiting", keys_in(pages["waiting"])
    )
    assert "Celery's own workers hear of a revoke only if" in question
    client.confirm(change)
    wait_until(lambda: any((app.control.inspect(limit=1).revoked() or {}).values()))
    wait_until(lambda: "ignore a pause" in client.propose("/changes?action=pause&scope=all")[1])


def test_it_starts_while_the_broker_is_down_and_serves_nothing_stale(
    broker_url, app, proxy_to, serve
):
    app.send_task("echo")
    proxy = proxy_to(broker_url)
    proxy.refuse()
    client = serve(proxy.url)
    for _ in range(2):
        assert client.wait_for_metrics(broker_up=0) == {"broker_up": 0}
        for path in ("/", "/tasks/waiting", "/task?id=1", "/beat"):
            assert "The broker cannot be reached" in client.get(path)
        assert client.post("/changes?action=pause&scope=all").status_code == 503
        proxy.restore()
        figures = client.wait_for_metrics(broker_up=1, queue_ready=1, workers=0, queue_held=0)
        assert ("queue_oldest_seconds" in figures) == app.broker.admin.lists_tasks
        client.wait_for("/", "celery no worker 1")
        proxy.refuse()
