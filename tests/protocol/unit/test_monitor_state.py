import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_wire.protocol.events.monitor_state import State
from tests.support.messages import json_values

TASK_KINDS = [
    "sent",
    "received",
    "started",
    "retried",
    "rejected",
    "revoked",
    "failed",
    "succeeded",
]
KINDS = [f"task-{kind}" for kind in TASK_KINDS] + ["worker-heartbeat", "worker-offline"]


def event(kind, clock, timestamp=None, hostname="w1", uuid="a", **fields):
    when = clock if timestamp is None else timestamp
    sender = {"hostname": hostname, "pid": 1, "clock": clock, "timestamp": when}
    return {"type": kind, "uuid": uuid, **sender, **fields}


def state_of(events, **limits):
    state = State(**limits)
    for each in events:
        state.event(each)
    return state


@st.composite
def histories(draw):
    """No sender uses a clock value twice, but times can be equal or run backwards."""
    steps = st.tuples(
        st.sampled_from(KINDS), st.integers(0, 5), st.sampled_from("xyz"), st.sampled_from("ab")
    )
    return [
        event(kind, clock, time, hostname, uuid, name=f"n{clock}", result=f"r{clock}")
        for clock, (kind, time, hostname, uuid) in enumerate(draw(st.lists(steps, max_size=25)))
    ]


@given(histories(), st.data())
def test_order_and_duplicates_make_no_difference(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events), max_size=10)) if events else []
    plain, mixed = state_of(events), state_of(data.draw(st.permutations(events + repeats)))
    assert dict(mixed.tasks) == dict(plain.tasks)
    assert dict(mixed.workers) == dict(plain.workers)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([event("task-succeeded", 1), event("task-started", 2)], "SUCCESS"),
        ([event("task-started", 1, 9), event("task-retried", 2, 8)], "RETRY"),
        ([event("task-retried", 90, 1), event("task-started", 1, 2, "w2")], "STARTED"),
        ([event("task-received", 1), event("task-sent", 9, hostname="client")], "RECEIVED"),
        ([event("task-revoked", 2, hostname="w2"), event("task-succeeded", 1)], "SUCCESS"),
    ],
)
def test_the_state_of_a_task(events, expected):
    assert state_of(events).tasks["a"].state == expected


def test_it_is_bounded():
    events = [event(k, n, hostname=f"w{n}", uuid=f"t{n}") for n in range(9) for k in KINDS]
    state = state_of(events, max_tasks=2, max_workers=1)
    assert (list(state.tasks), list(state.workers)) == (["t7", "t8"], ["w8"])
    retries = [event("task-retried", n, hostname=f"w{n}") for n in range(200)]
    task = state_of([event("task-succeeded", 0), *retries]).tasks["a"]
    assert (task.state, len(task.events)) == ("SUCCESS", 32)


def test_a_worker_is_lost_by_our_own_clock_and_a_duplicate_does_not_revive_it():
    beat = event("worker-heartbeat", 1, freq=5)
    state = state_of([beat | {"local_received": 1000}, beat | {"local_received": 1009}])
    assert [state.workers["w1"].status(now) for now in (1010, 1010.1)] == ["online", "lost"]
    state.event(event("worker-offline", 2))
    assert state.workers["w1"].status(0) == "offline"


FIELDS = st.sampled_from(["hostname", "pid", "clock", "timestamp", "freq", "local_received"])


@given(st.lists(st.tuples(st.sampled_from(KINDS), st.dictionaries(FIELDS, json_values))))
def test_fields_of_the_wrong_type_harm_nothing(oddities):
    state = state_of(event(kind, 1) | fields for kind, fields in oddities)
    assert {worker.status(5) for worker in state.workers.values()} <= {"online", "lost", "offline"}
    state.event(event("task-succeeded", 1))
    assert state.tasks["a"].state == "SUCCESS"
