"""The runner, on a real Redis."""

from conformance.mutants.catalog import Mutant
from conformance.mutants.runner import try_mutants


def test_tells_a_fault_from_a_harmless_change_in_one_session():
    def sending(id):
        return Mutant("TASK-002", "protocol/task.py", '"id": task.id,', f'"id": {id},')

    mutants = {"faulty": sending("task.id[::-1]"), "harmless": sending("str(task.id)")}
    verdicts = {name: each.verdict for name, each, _ in try_mutants(mutants, 1, timeout_scale=1)}
    assert verdicts == {"faulty": "caught", "harmless": "survived"}
