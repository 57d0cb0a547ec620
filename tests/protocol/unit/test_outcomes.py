import pytest

from celery_wire.errors import NotRegistered
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.task_reader import read_task
from tests.support.messages import NOW, message, outcomes_of


@pytest.mark.parametrize(("given", "index"), [(2, 2), ("two", None), (True, None), (2**80, None)])
def test_a_step_that_never_runs_reports_to_its_chord_with_a_usable_index(given, index):
    options = {"task_id": "next", "group_id": "g", "group_index": given, "chord": {"task": "add"}}
    task = read_task(message([[], {}, {"chain": [{"task": "add", "options": options}]}]), Limits())
    (part,) = outcomes_of({}, "json").failed(task, NotRegistered("add"), NOW).parts
    assert (part.task_id, part.index) == ("next", index)


@pytest.mark.parametrize(("ignore_result", "states"), [(None, ["FAILURE"]), (True, [])])
def test_a_failure_is_stored_unless_the_message_ignores_its_result(ignore_result, states):
    task = read_task(message(ignore_result=ignore_result), Limits())
    effects = outcomes_of({}, "json").failed(task, NotRegistered("add"), NOW)
    assert [record.status for record in effects.records] == states
