"""The events that a monitor gives its caller, and the state that it keeps."""

import time
from itertools import permutations

from celery_conform.cases import checks, variants
from celery_conform.drivers.broadcasts import EVENTS
from celery_conform.wire.messages import ABSENT, json_message, new_id

NAME = "proj.add"
OUTCOMES = {
    "succeeded": ("SUCCESS", "task-succeeded", {"result": "5", "runtime": 0.1}),
    "failed": ("FAILURE", "task-failed", {"exception": "ValueError()", "traceback": "..."}),
    "revoked": ("REVOKED", "task-revoked", {"terminated": True, "expired": False, "signum": 9}),
}
LONG_FREQ = 3600.0


def new_name():
    return f"{new_id()}@example.com"


def story(monitor, id, outcome="succeeded", **fields):
    _, type, details = OUTCOMES[outcome]
    return [
        monitor.event("task-received", uuid=id, name=NAME, **fields),
        monitor.event("task-started", uuid=id, **fields),
        monitor.event(type, uuid=id, **details, **fields),
    ]


@checks("EVENT-018")
def test_hands_on_the_events_of_every_sender(monitor):
    events = [
        monitor.event("task-sent", new_name(), uuid=new_id(), name=NAME, args="('é',)"),
        monitor.event("task-received", new_name(), uuid=new_id(), name=NAME, retries=2),
        monitor.event("worker-heartbeat", new_name(), freq=2.0, active=3),
    ]
    monitor.publish(*events)
    for event in events:
        given = monitor.gives(event)
        # A monitor may adjust `clock` and `timestamp`, so they are not compared.
        assert all(given[key] == event[key] for key in event.keys() - {"clock", "timestamp"}), (
            f"the event's fields to be unchanged, but the monitor gave {given}"
        )


@checks("EVENT-018", only="redis")
def test_ignores_the_events_of_another_database(monitor):
    event = monitor.event("task-started", uuid=new_id())
    monitor.wire.broadcast(EVENTS, "task.started", json_message(event), elsewhere=True)
    monitor.catch_up()
    is_given = any(each.get("uuid") == event["uuid"] for each in monitor.given)
    assert not is_given, "no event from the workers of another database"


@checks("EVENT-019")
def test_opens_a_batch(monitor):
    finished, begun = new_id(), new_id()
    batch = [*story(monitor, finished), *story(monitor, begun)[:2]]
    monitor.publish(batch)
    for event in batch:
        monitor.gives(event)
    assert [monitor.task(finished), monitor.task(begun)] == [("SUCCESS", NAME), ("STARTED", NAME)]


@checks("EVENT-020")
@variants("type", {"group": "conform-happened", "task": "task-paused", "worker": "worker-paused"})
def test_goes_on_after_an_unknown_type(monitor, type):
    id = new_id()
    monitor.publish(monitor.event(type, new_name(), uuid=new_id()), *story(monitor, id))
    assert monitor.task(id) == ("SUCCESS", NAME)


@checks("EVENT-020")
@variants(
    "fields",
    {
        "unknown": {"x_new": [1]},
        "absent": {"pid": ABSENT, "utcoffset": ABSENT},
        "half-hour": {"utcoffset": -5.5},
    },
)
def test_accepts_other_fields(monitor, fields):
    id, name = new_id(), new_name()
    online = monitor.event("worker-online", name, freq=LONG_FREQ, **fields)
    monitor.publish(online, *story(monitor, id, **fields))
    assert monitor.task(id) == ("SUCCESS", NAME)
    assert monitor.is_alive(name)


@checks("EVENT-021")
@variants("outcome", {name: name for name in OUTCOMES})
def test_finds_the_outcome_in_any_order(monitor, outcome):
    for order in permutations(range(3)):
        events = story(monitor, id := new_id(), outcome)
        monitor.publish(*(events[place] for place in order))
        assert monitor.task(id) == (OUTCOMES[outcome][0], NAME), order


@checks("EVENT-021")
def test_keeps_the_state_when_task_sent_comes_late(monitor):
    # The producer's counter is unrelated to the worker's, and can be far ahead of it.
    sent = monitor.event("task-sent", new_name(), uuid=(id := new_id()), name=NAME, clock=10**6)
    monitor.publish(*story(monitor, id), sent)
    assert monitor.task(id) == ("SUCCESS", NAME), "the outcome, whenever task-sent arrives"


@checks("EVENT-029")
def test_follows_a_retried_task(monitor):
    received, started, _ = story(monitor, id := new_id())
    retried = monitor.event("task-retried", uuid=id, exception="ValueError()", traceback="...")
    monitor.publish(received, started, retried)
    assert monitor.task(id) == ("RETRY", NAME), "RETRY after task-retried"
    monitor.publish(*story(monitor, id))
    assert monitor.task(id) == ("SUCCESS", NAME), "the outcome of the last attempt"


@checks("EVENT-022")
def test_takes_a_repeated_event_as_one(monitor):
    received, started, succeeded = story(monitor, id := new_id())
    for latest, state in [(started, "STARTED"), (succeeded, "SUCCESS")]:
        monitor.publish(received, started, latest)
        for repeated in (latest, received, started):
            monitor.publish(repeated)
            assert monitor.task(id) == (state, NAME)


@checks("EVENT-023")
@variants("first", {"online": "worker-online", "heartbeat": "worker-heartbeat"})
def test_follows_a_worker_until_it_goes(monitor, first):
    name = new_name()
    monitor.publish(monitor.event(first, name, freq=LONG_FREQ))
    assert monitor.is_alive(name)
    monitor.publish(monitor.event("worker-offline", name, freq=LONG_FREQ))
    assert not monitor.is_alive(name)


@checks("EVENT-023")
def test_follows_a_worker_that_starts_again(monitor):
    name = new_name()
    monitor.publish(monitor.event("worker-offline", name, freq=LONG_FREQ, clock=500))
    assert not monitor.is_alive(name)
    monitor.publish(monitor.event("worker-online", name, freq=LONG_FREQ, clock=1, pid=4121))
    assert monitor.is_alive(name), "a worker whose clock has started again to be shown as alive"


@checks("EVENT-024")
def test_notices_a_lost_worker(monitor):
    name, freq, sent_at = new_name(), 0.5, time.time()
    # A monitor with one timeout for all workers loses this one first.
    monitor.publish(monitor.event("worker-heartbeat", slow := new_name(), freq=LONG_FREQ))
    monitor.publish(monitor.event("worker-heartbeat", name, freq=freq))
    monitor.adapter.until(lambda: not monitor.is_alive(name), "the worker to be shown as lost")
    assert time.time() >= sent_at + 2 * freq, (
        "the worker to count as alive for twice its heartbeat interval"
    )
    assert monitor.is_alive(slow), "a worker with a longer freq to be shown as alive still"
    monitor.publish(monitor.event("worker-heartbeat", name, freq=LONG_FREQ))
    assert monitor.is_alive(name)


@checks("EVENT-024")
def test_judges_a_worker_by_its_own_clock(monitor):
    name, yesterday = new_name(), time.time() - 86400
    fields = {"freq": LONG_FREQ, "timestamp": yesterday, "utcoffset": 8.0}
    monitor.publish(monitor.event("worker-heartbeat", name, **fields))
    assert monitor.is_alive(name), "a worker whose clock is wrong to be shown as alive"


@checks("EVENT-025")
def test_has_a_queue_of_its_own(harness):
    namespace = harness.namespace()
    monitors = [harness.monitor(namespace=namespace), harness.monitor(namespace=namespace)]
    events = story(monitors[0], new_id())
    monitors[0].publish(*events)
    for monitor in monitors:
        for event in events:
            monitor.gives(event)
