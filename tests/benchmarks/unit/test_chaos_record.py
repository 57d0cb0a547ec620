"""The chaos test's judge must not excuse what no fault explains."""

from dataclasses import replace

import pytest

from benchmarks.chaos.record import Cause, Fault, Kind, Record, Run, Send

FIRST = Run("t", 0, "w1", 1, redelivered=False, due=None, began=10, ended=10.01)
AGAIN = replace(FIRST, worker="w2", pid=2, redelivered=True, began=20, ended=20.01)
SEND = Send("t", 1, 1.01)


def causes(runs, fault, sends=(SEND,), parks_by_copying=False):
    record = Record(list(sends), runs, [fault], parks_by_copying)
    return [cause for _, cause in record.duplicates()]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault(Kind.KILL_WORKER, 10, 10.1, "w1"), Cause.RUNNING),
        (Fault(Kind.KILL_PROCESS, 10, 10, "w1", 1), Cause.RUNNING),
        (Fault(Kind.KILL_BROKER, 10.1, 15), Cause.RUNNING),
        (Fault(Kind.KILL_WORKER, 10, 10.1, "w3"), Cause.UNEXPLAINED),
        (Fault(Kind.KILL_PROCESS, 10, 10, "w1", 3), Cause.UNEXPLAINED),
        (Fault(Kind.CUT, 13, 13, "w1"), Cause.UNEXPLAINED),
        (Fault(Kind.CUT, 20, 20, "w2"), Cause.UNEXPLAINED),
    ],
)
def test_only_a_fault_that_hits_the_earlier_run_explains_the_next(fault, cause):
    assert causes([AGAIN, FIRST], fault) == [cause]


def test_one_interrupted_run_explains_one_duplicate():
    runs = [FIRST, AGAIN, replace(AGAIN, began=30, ended=30)]
    assert causes(runs, Fault(Kind.CUT, 10, 10, "w1")) == [Cause.RUNNING, Cause.UNEXPLAINED]


def test_a_task_that_ran_twice_is_retried_twice():
    retries = [replace(AGAIN, retries=1, began=began, ended=began) for began in (30, 40)]
    found = causes([FIRST, AGAIN, *retries], Fault(Kind.CUT, 10, 10, "w1"))
    assert found == [Cause.RUNNING, Cause.PARENT]


@pytest.mark.parametrize(
    ("sends", "cause"), [([SEND, Send("t", 4, 4)], Cause.SENDING), ([SEND], Cause.UNEXPLAINED)]
)
def test_a_send_explains_a_duplicate_only_if_it_was_repeated(sends, cause):
    assert causes([FIRST, AGAIN], Fault(Kind.KILL_BROKER, 1, 3), sends) == [cause]


@pytest.mark.parametrize(
    ("copying", "marked", "moment", "cause"),
    [
        (True, True, 5, Cause.PARKING),
        (False, True, 5, Cause.UNEXPLAINED),
        (True, False, 5, Cause.UNEXPLAINED),
        (True, True, 15, Cause.UNEXPLAINED),
    ],
)
def test_parking_explains_a_marked_copy_of_a_task_that_waited(copying, marked, moment, cause):
    runs = [replace(FIRST, due=10), replace(AGAIN, due=10, redelivered=marked)]
    assert causes(runs, Fault(Kind.CUT, moment, moment, "w3"), [SEND], copying) == [cause]
