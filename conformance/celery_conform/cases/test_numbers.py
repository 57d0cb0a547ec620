"""Numbers that many JSON libraries change or refuse: large integers, whole floats and NaN."""

import math

from celery_conform.cases import checks
from celery_conform.cases.samples import BIG_INTEGERS, exactly
from celery_conform.cases.test_retry import prepare, retry_of
from celery_conform.drivers.probe import returns
from celery_conform.drivers.workflows import embedded

# These fit a signed 64-bit integer, as the ids in a database do, but not a float.
LONG_INTEGERS = [2**53 + 1, -(2**63) + 1]
WHOLE_NUMBERS = [2.0, 2, -100.0, 0.0]
NOT_FINITE = [math.nan, math.inf, -math.inf]
FRAGILE = [*WHOLE_NUMBERS, *LONG_INTEGERS]


def assert_same_numbers(found, sent):
    assert exactly(found) == exactly(sent), f"the values {exactly(sent)}"


@checks("ENC-019")
def test_sends_a_whole_float_as_a_float(producer):
    assert_same_numbers(producer.send(*WHOLE_NUMBERS).arguments[0], WHOLE_NUMBERS)


@checks("ENC-020")
def test_gives_no_task_a_rounded_integer(worker):
    task = worker.send(args=LONG_INTEGERS)
    worker.catch_up()
    worker.catch_up()
    for call in task.calls:  # The worker may refuse the task instead.
        assert call.report["args"] == LONG_INTEGERS, f"the arguments {LONG_INTEGERS}, not rounded"


@checks("ENC-021")
def test_gives_the_task_a_whole_float_as_a_float(worker):
    assert_same_numbers(worker.send(args=WHOLE_NUMBERS).runs().report["args"], WHOLE_NUMBERS)


@checks("ENC-021", needs=["results"])
def test_writes_a_whole_float_as_a_float(storing_worker):
    record = storing_worker.send(returns(WHOLE_NUMBERS)).result()
    assert_same_numbers(record["result"], WHOLE_NUMBERS)


@checks("ENC-022")
def test_keeps_the_numbers_of_a_retry(worker):
    task = prepare(worker, args=WHOLE_NUMBERS, kwargs={"n": WHOLE_NUMBERS})
    assert_same_numbers(retry_of(task).arguments, task.message.arguments)


@checks("ENC-023")
def test_keeps_the_numbers_of_later_steps(flow):
    later, step = (flow.signature(*FRAGILE) | {"kwargs": {"n": FRAGILE}} for _ in range(2))
    task = flow.send(chain=[later, step])
    message = flow.next()
    assert_same_numbers(message.arguments, [[task.value, *FRAGILE], {"n": FRAGILE}])
    assert_same_numbers([each["args"] for each in embedded(message, "chain")], [FRAGILE])


@checks("ENC-024", needs=["redis-results"])
def test_keeps_the_numbers_of_other_members(storing_flow):
    chord = storing_flow.chord(2)
    chord.join(0, FRAGILE)
    storing_flow.send(returns(None), **chord.member(1))
    assert_same_numbers(storing_flow.next().arguments[0], [[FRAGILE, None], "own"])


@checks("ENC-025", needs=["results"])
def test_stops_waiting_at_a_float_that_is_not_finite(any_reader):
    outcome = any_reader.outcome("SUCCESS", NOT_FINITE)
    # An adapter can have no way to write these floats, so the value is not compared.
    is_given = outcome.get("value") is not None or outcome.keys() & {"exception", "error"}
    assert is_given, f"the value or an error, not {outcome}"


@checks("ENC-026", needs=["results"])
def test_gives_no_caller_a_rounded_integer(any_reader):
    outcome = any_reader.outcome("SUCCESS", LONG_INTEGERS)
    is_refused = outcome.keys() & {"exception", "error"}
    assert is_refused or outcome == {"value": LONG_INTEGERS}, f"{LONG_INTEGERS}, or an error"


@checks("ENC-027", needs=["results"])
def test_reads_every_number_as_it_is(any_reader):
    numbers = [*WHOLE_NUMBERS, *BIG_INTEGERS]
    assert_same_numbers(any_reader.outcome("SUCCESS", numbers), {"value": numbers})
    assert "value" in any_reader.outcome("SUCCESS", NOT_FINITE), "a value for NaN"
