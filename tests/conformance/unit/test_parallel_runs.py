"""Which cases each process of a parallel run gets."""

import pytest

from celery_conform.harness.planning import Case
from celery_conform.plugin.scheduling import Assignment
from celery_conform.spec.requirements import Requirement


def case(broker, file, feature="core", role="worker"):
    return Case(f"{file}.x", broker, (Requirement("A-1", role, feature, None, "MUST", "", None),))


def assign(cases, processes, turns):
    assignment, pending, assigned = Assignment(cases), list(range(len(cases))), []
    for process in turns:
        assigned.append(index := assignment.next_for(process, processes, pending))
        if index is not None:
            pending.remove(index)
    return assigned


def test_slow_cases_come_first_and_a_process_stays_with_its_file():
    quick, usual = case("redis", "a", role="producer"), case("redis", "b")
    cases = [quick, usual, usual, case("redis", "c", "safety"), case("redis", "c"), None]
    assert assign(cases, "xy", "xyxyxxx") == [3, 1, 4, 2, 0, 5, None]


def test_one_of_two_processes_starts_rabbitmq():
    cases = [case("redis", "a"), *(case("rabbitmq", file) for file in "abc")]
    assert assign(cases, "xy", "xyyxx") == [1, 0, None, 2, 3]


def test_four_of_six_processes_start_rabbitmq():
    cases = [case("rabbitmq", file) for file in "abcdef"] + [case("redis", "a")]
    assert assign(cases, "uvwxyz", "uvwxyz") == [0, 1, 2, 3, 6, None]


@pytest.mark.parametrize("other", [None, case("rabbitmq", "c")])
def test_without_redis_every_process_takes_rabbitmq(other):
    assert assign([case("rabbitmq", "a"), case("rabbitmq", "b"), other], "xy", "xy") == [0, 1]


def test_a_new_process_takes_over_rabbitmq_from_one_that_has_died():
    assignment = Assignment([case("rabbitmq", "a"), case("rabbitmq", "a"), case("redis", "a")])
    assert assignment.next_for("x", "xy", [0, 1, 2]) == 0
    assert assignment.next_for("z", "yz", [1, 2]) == 1
