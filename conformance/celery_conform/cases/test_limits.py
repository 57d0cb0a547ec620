"""The safety profile: nothing is written that its reader would refuse."""

from celery_conform.cases import checks
from celery_conform.cases.test_bad_messages import nested
from celery_conform.drivers.probe import returns

DEPTH = 200
SIZE = 64 * 2**20


def assert_refused(producer, argument, **options):
    assert "error" in producer.try_to_submit(argument, **options)
    assert producer.send("innocent").arguments[0] == ["innocent"]


@checks("SAFE-027")
def test_refuses_to_send_a_body_that_is_too_deep(producer):
    assert producer.send(nested(100)).arguments[0] == [nested(100)]
    assert_refused(producer, nested(DEPTH))


@checks("SAFE-027", only="redis", needs=["compression"])
def test_refuses_to_send_a_body_that_expands_too_far(producer):
    assert_refused(producer, "x" * SIZE, compression="zlib")


@checks("SAFE-028", needs=["results", "chains"])
def test_fails_a_task_whose_value_is_too_deep(storing_flow):
    flow = storing_flow
    assert flow.send(returns(nested(100))).result()["result"] == nested(100)
    assert flow.send(returns(nested(DEPTH + 1))).result()["status"] == "FAILURE"
    # This value fits in a result, but not in the body of the next step.
    step = flow.signature()
    flow.send(returns(nested(DEPTH - 1)), chain=[step]).result()
    assert flow.sent(0) == []
    assert flow.outcome(step)["status"] == "FAILURE"
