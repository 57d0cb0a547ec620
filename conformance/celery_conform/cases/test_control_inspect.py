"""The commands that report on a worker."""

import json
from urllib.parse import urlsplit

import psutil

from celery_conform.cases import checks_command
from celery_conform.cases.samples import ROUTED_QUEUES
from celery_conform.drivers.base import OTHER_TASK, PROBE_TASK
from celery_conform.drivers.probe import returns
from celery_conform.wire.messages import from_now, new_id, read_time


def lists(node, command, *tasks):
    """Waits until the command describes exactly these tasks, and gives the descriptions."""
    found = {}

    def listed():
        found.clear()
        found.update({each["id"]: each for each in node.command(command)})
        return found.keys() == {task.id for task in tasks}

    node.adapter.until(listed, f"{command} to list exactly {[task.id for task in tasks]}")
    return found


def assert_describes(description, task):
    expected = (task.id, task.message.headers["task"], *task.message.arguments)
    assert tuple(description[key] for key in ("id", "name", "args", "kwargs")) == expected, (
        f"the task's [id, name, args, kwargs] in the reply to be {expected}"
    )


@checks_command("CTRL-023")
def test_lists_active_tasks(node):
    running = node.hold(args=[1, "é"], kwargs={"a": [None]})
    waiting = node.send()
    node.wait_briefly()  # So that the worker has claimed it.
    assert_describes(lists(node, "active", running)[running.id], running)
    [safe] = node.command("active", safe=True)
    assert isinstance(safe["args"], str)
    assert isinstance(safe["kwargs"], str)
    running.runs().answer(returns(None))
    waiting.runs()
    lists(node, "active")


@checks_command("CTRL-024", needs=["eta"])
def test_lists_reserved_tasks(node):
    running = node.hold()
    node.send(eta=from_now(3600).isoformat())
    waiting = node.send(args=[2], kwargs={"b": True})
    assert_describes(lists(node, "reserved", waiting)[waiting.id], waiting)
    running.runs().answer(returns(None))
    waiting.runs()
    lists(node, "reserved")


@checks_command("CTRL-025", needs=["eta"])
def test_lists_scheduled_tasks(node):
    eta = from_now(3600)
    later = node.send(eta=eta.isoformat(), args=[3])
    others = [node.hold(eta=from_now(-1).isoformat()), node.send()]
    entries = {each["request"]["id"]: each for each in node.command("scheduled")}
    assert not entries.keys() & {task.id for task in others}, (
        "the reply to list no task that is running or already due"
    )
    if later.id in entries:  # A worker that leaves it on the broker need not know of it.
        assert_describes(entries[later.id]["request"], later)
        assert abs((read_time(entries[later.id]["eta"]) - eta).total_seconds()) < 1


@checks_command("CTRL-026")
def test_finds_tasks_by_id(node):
    running, waiting, unasked = node.hold(), node.send(), node.send()
    lists(node, "reserved", waiting, unasked)
    found = node.command("query_task", ids=[running.id, waiting.id, new_id()])
    states = {id: state for id, (state, _) in found.items()}
    assert states == {running.id: "active", waiting.id: "reserved"}
    for task in (running, waiting):
        assert_describes(found[task.id][1], task)


@checks_command("CTRL-027")
def test_lists_registered_tasks(node):
    names = {each.partition(" [")[0] for each in node.command("registered")}
    assert names >= {PROBE_TASK, OTHER_TASK}


@checks_command("CTRL-028")
def test_lists_its_queues(node):
    assert [queue["name"] for queue in node.command("active_queues")] == [node.queue]


@checks_command("CTRL-028", needs=["routing"])
def test_lists_each_of_several_queues(harness):
    node = harness.node(queues=ROUTED_QUEUES)
    names = sorted(queue["name"] for queue in ROUTED_QUEUES)
    node.adapter.until(
        lambda: sorted(queue["name"] for queue in node.command("active_queues")) == names,
        f"active_queues to list exactly {names}",
    )


@checks_command("CTRL-029")
def test_counts_tasks_in_its_statistics(node):
    before = node.command("stats")
    node.send(name=OTHER_TASK).runs()
    node.hold(name=OTHER_TASK)
    expected = before["total"].get(OTHER_TASK, 0) + 2
    node.adapter.until(
        lambda: node.command("stats")["total"].get(OTHER_TASK) == expected,
        f"a total of {expected} for {OTHER_TASK}",
    )
    assert before["pool"]["max-concurrency"] == 1
    main = psutil.Process(node.adapter.pid)
    assert before["pid"] in [process.pid for process in (main, *main.children(recursive=True))]


@checks_command("CTRL-031")
def test_has_a_clock_that_does_not_go_back(node):
    readings = []
    for _ in range(3):
        readings.append(node.command("clock")["clock"])
        node.catch_up()
    assert readings == sorted(readings)


def with_password(url):
    """Redis lets its user `default` in with any password, so long as none is set."""
    if urlsplit(url).password:
        return url
    return url.replace("://", f"://default:{new_id()}@", 1)


@checks_command("CTRL-030", needs=["redis-results"])
def test_keeps_passwords_out_of_replies(harness):
    namespace = harness.namespace("redis")
    urls = {
        name: with_password(namespace.settings[name]) for name in ("broker_url", "result_backend")
    }
    node = harness.node(namespace=namespace, **urls)
    replies = [node.command("conf"), node.command("conf", with_defaults=True)]
    shown = json.dumps([*replies, node.command("report")])
    for url in map(urlsplit, urls.values()):
        # A password that is also the user's name can only be told by its place in a URL.
        secret = f":{url.password}@" if url.password == url.username else url.password
        assert secret not in shown
