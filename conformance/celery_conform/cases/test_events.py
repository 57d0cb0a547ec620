"""The events that workers and producers send."""

import signal
import time
from itertools import pairwise

import pytest

from celery_conform.adapters.process import TIME_ZONE
from celery_conform.cases import checks, checks_command
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.broadcasts import EVENTS, NODE, EventLog, unbatch
from celery_conform.drivers.probe import raises, retries, returns
from celery_conform.drivers.workflows import submit
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import JSON, from_now, new_id, read_time

CLOCK_SLACK_SECONDS = 1
# The adapter's time zone.
HOURS_WEST = -9


@pytest.fixture
def telling(harness):
    """A worker that was started with task events on, and to which the suite listens."""
    node = harness.node(task_events=True)
    node.events.forget()
    return node


def story(node, task):
    """The events of a task that returns, in the order in which they happened."""
    types = ("task-received", "task-started", "task-succeeded")
    return [node.event(type, uuid=task.id) for type in types]


def assert_dated_since(earliest, event):
    found = event["timestamp"]
    is_true = earliest - CLOCK_SLACK_SECONDS < found < time.time() + CLOCK_SLACK_SECONDS
    assert is_true, f"the present Unix time in seconds as the timestamp, not {found}"


def assert_sent_alone(log, event):
    [message] = [each for each in log.messages() if event in unbatch(each)]
    assert (message.routing_key, message.payload) == (event["type"].replace("-", "."), event)
    assert_valid("event", event)


@checks("EVENT-017")
def test_declares_the_exchange(harness):
    node = harness.node(namespace=harness.namespace())  # The suite has declared nothing in it.
    node.adapter.until(lambda: node.wire.has_exchange(EVENTS), f"the exchange {EVENTS}")
    node.wire.declare_standard(EVENTS)


@checks("EVENT-013")
def test_sends_heartbeats_while_busy(node):
    node.hold()
    node.events.forget()

    def in_time():
        # A busy machine can delay any one heartbeat.
        pairs = pairwise(node.events.find("worker-heartbeat"))
        return [(a, b) for a, b in pairs if b["timestamp"] - a["timestamp"] < 2 * a["freq"]]

    first, second = node.adapter.until(in_time, "two heartbeats less than twice freq apart")[0]
    assert_sent_alone(node.events, second)
    assert second["hostname"] == NODE
    assert first["freq"] <= node.adapter.timeout, "freq in seconds, as both came within the timeout"


@checks_command("EVENT-014", needs=["inspect"])
def test_counts_tasks_in_heartbeats(node):
    node.hold()
    node.events.forget()
    beat = node.event("worker-heartbeat", active=1)
    assert beat["processed"] == sum(node.command("stats")["total"].values())
    assert all(beat[name] for name in ("sw_ident", "sw_ver", "sw_sys")), (
        "the heartbeat to have sw_ident, sw_ver and sw_sys, none of them empty"
    )


@checks_command("EVENT-016")
def test_sends_a_heartbeat_on_command(node):
    node.listens()

    def last_five():
        found = node.events.find("worker-heartbeat", hostname=NODE)
        return found[4:] and found[-5:]

    def answers_at_once():
        node.events.forget()
        for _ in range(5):
            node.broadcast(node.request("heartbeat"))
        beats = node.adapter.until(last_five, "five heartbeats")
        # The periodic heartbeats alone would have taken twice as long.
        return beats[-1]["timestamp"] - beats[0]["timestamp"] < 2 * min(b["freq"] for b in beats)

    # A busy machine can delay any one round.
    node.adapter.until(answers_at_once, "five heartbeats on command in less than twice freq")


@checks_command("EVENT-010")
def test_switches_task_events_on_and_off(node):
    def run_unseen():
        task = node.send()
        task.runs()
        node.catch_up()
        return task

    node.events.forget()
    unseen = [run_unseen()]
    node.command("enable_events")
    story(node, node.send())
    node.command("disable_events")
    unseen.append(run_unseen())
    node.command("enable_events")
    story(node, node.send())
    node.command("disable_events")
    assert [node.events.find(uuid=task.id) for task in unseen] == [[], []]


@checks("EVENT-001")
def test_publishes_alone_or_in_batches(telling):
    story(telling, telling.send())
    for message in telling.events.messages():
        assert message.content_type == JSON
        if isinstance(message.payload, list):
            assert message.routing_key == "task.multi"
            assert_valid("event-batch", message.payload)
        else:
            assert message.routing_key == message.payload["type"].replace("-", ".")


@checks("EVENT-002", "EVENT-003", "EVENT-004", "EVENT-006")
def test_tells_of_a_task_that_returns(telling):
    sent_at = time.time()
    task = telling.send()
    received, started, succeeded = events = story(telling, task)
    assert received["name"] == PROBE_TASK
    assert task.value in succeeded["result"]
    assert received["clock"] < started["clock"] < succeeded["clock"]
    for event in events:
        assert event["hostname"] == NODE
        assert_dated_since(sent_at, event)


@checks("EVENT-004")
def test_tells_of_no_start_while_a_task_waits(telling):
    ahead, task = telling.hold(), telling.send()
    telling.wait_briefly()
    if telling.events.find("task-started", uuid=task.id):
        # A library with no limit on concurrency has started it at once.
        telling.adapter.until(lambda: task.calls, "task-started only for a task that runs")
    ahead.runs().answer(returns(None))
    story(telling, task)


@checks("EVENT-003")
def test_keeps_one_clock_for_all_tasks(telling):
    clocks = [event["clock"] for _ in range(2) for event in story(telling, telling.send())]
    assert clocks == sorted(set(clocks)), f"a clock that rises from task to task, not {clocks}"


@checks("EVENT-026")
def test_gives_the_runtime_in_seconds(telling):
    sent_at = time.monotonic()
    task = telling.hold()
    time.sleep(1.05)  # A worker may count whole seconds.
    task.runs().answer(returns(None))
    runtime = telling.event("task-succeeded", uuid=task.id).get("runtime")
    longest = time.monotonic() - sent_at + CLOCK_SLACK_SECONDS
    is_true = runtime is None or 1 <= runtime <= longest
    assert is_true, f"a runtime between 1 and {longest:.1f} seconds, but it is {runtime}"


@checks("EVENT-027")
def test_gives_its_utcoffset_in_hours_west(telling):
    for event in story(telling, telling.send()):
        offset = event.get("utcoffset", 0)
        assert offset in (0, HOURS_WEST), f"a utcoffset of {HOURS_WEST} in {TIME_ZONE}, or none"


@checks("EVENT-028", needs=["events"])
def test_leaves_out_utcoffset(telling):
    for event in story(telling, telling.send()):
        assert "utcoffset" not in event, "no utcoffset, by which Celery's monitor shifts the time"


@checks("EVENT-005", needs=["eta", "expires"])
def test_describes_a_received_task(telling):
    times = {"eta": from_now(-1), "expires": from_now(3600)}
    family = {"root_id": new_id(), "parent_id": new_id(), "retries": 2}
    task = telling.send(**family, **{name: time.isoformat() for name, time in times.items()})
    received, *_ = events = story(telling, task)
    assert {name: received[name] for name in family} == family, (
        f"the task-received event to have {family}"
    )
    assert {name: read_time(received[name]) for name in times} == times, (
        "the task-received event to have the message's eta and expires"
    )
    assert received["args"]
    assert received["kwargs"]
    assert all(event["pid"] for event in events)


@checks("EVENT-007")
def test_tells_of_a_task_that_raises(telling):
    task = telling.send(raises("it broke"))
    assert "it broke" in telling.event("task-failed", uuid=task.id)["exception"]


@checks("EVENT-008", needs=["retry"])
def test_tells_of_a_retry(telling):
    task = telling.send(retries(), returns(None))
    telling.event("task-retried", uuid=task.id)
    telling.event("task-succeeded", uuid=task.id)
    assert telling.events.find("task-failed", uuid=task.id) == []


@checks("EVENT-007", needs=["retry"])
def test_tells_of_a_task_whose_retries_run_out(telling):
    task = telling.send(retries(), retries=3)
    telling.event("task-failed", uuid=task.id)
    assert telling.events.find("task-retried", uuid=task.id) == [], "no task-retried"


def assert_tells_revoked(node, task, *, expired=False, terminated=False):
    event = node.event("task-revoked", uuid=task.id)
    assert (event["expired"], event["terminated"]) == (expired, terminated)


@checks("EVENT-009", needs=["expires"])
def test_tells_of_an_expired_task(telling):
    assert_tells_revoked(telling, telling.send(expires=from_now(-60).isoformat()), expired=True)


@checks_command("EVENT-009", needs=["revoke"])
def test_tells_of_a_revoked_task(telling):
    task = telling.prepare()
    telling.command("revoke", task_id=task.id)
    assert_tells_revoked(telling, task.send())


@checks_command("EVENT-009", needs=["terminate"])
def test_tells_of_a_terminated_task(telling):
    task = telling.hold()
    telling.command("revoke", task_id=task.id, terminate=True, signal="SIGKILL")
    assert_tells_revoked(telling, task, terminated=True)


@checks("EVENT-012", "EVENT-015")
def test_says_when_it_comes_and_goes(harness):
    namespace = harness.namespace()
    log, started_at = EventLog.of(namespace.wire), time.time()
    node = harness.node(namespace=namespace)
    [online] = node.adapter.until(lambda: log.find("worker-online"), "the event worker-online")
    assert log.find("worker-offline") == []
    node.adapter.signal(signal.SIGTERM)
    offline, *_ = node.adapter.until(
        lambda: log.find("worker-offline"), "the event worker-offline", outlives_adapter=True
    )
    for event in (online, offline):
        assert_sent_alone(log, event)
        assert_dated_since(started_at, event)
        assert event["hostname"] == NODE
    assert online["clock"] < offline["clock"]


@checks("EVENT-011", needs=["groups"])
def test_announces_every_member_of_a_group(harness):
    producer = harness.producer(sent_events=True, group="announcing a group")
    log = EventLog.of(producer.wire)
    submit(producer, {"group": [{"task": PROBE_TASK, "args": [n]} for n in range(3)]})
    ids = {producer.take().headers["id"] for _ in range(3)}
    producer.adapter.until(
        lambda: {event["uuid"] for event in log.find("task-sent")} == ids,
        "the event task-sent for each member",
    )


@checks("EVENT-011")
def test_announces_a_sent_task(harness):
    producer = harness.producer(sent_events=True)
    log, sent_at = EventLog.of(producer.wire), time.time()
    id = producer.send(1).headers["id"]
    [event] = producer.adapter.until(lambda: log.find("task-sent"), "the event task-sent")
    assert_sent_alone(log, event)
    assert_dated_since(sent_at, event)
    assert (event["uuid"], event["name"]) == (id, PROBE_TASK)
