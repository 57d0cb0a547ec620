"""JSON reports of runs that never took place, judged by the suite's own rules."""

import json

from celery_conform.adapters.manifest import Manifest
from celery_conform.harness.planning import plan_case
from celery_conform.reports.json import Selection, build_report
from celery_conform.reports.verdicts import Result, cells
from celery_conform.spec.requirements import BROKERS, Spec, parse_requirements

REQUIREMENTS = """\
- **TASK-001** (producer, core): A producer MUST send.
- **TASK-002** (worker, core): A worker MUST run [a `task`](#tasks).
- **TASK-003** (worker, core): A worker MUST survive.
- **TASK-004** (worker, eta): A worker MUST wait.
"""
SPEC = Spec({each.id: each for each in parse_requirements(REQUIREMENTS)}, ("core", "eta"))
SENDS = "producer.names_the_task_in_a_message_on_the_default_queue"
RUNS = "worker.runs_a_message_once"
SURVIVES = "worker.survives[a b]"
WAITS = "worker.waits"
CHECKS = dict(zip([SENDS, RUNS, SURVIVES, WAITS], SPEC.requirements, strict=True))


def report(outcomes=None, name="client", brokers=BROKERS, exit_status=0):
    """A case passes unless `outcomes` has its id, or its id and broker.

    The value there is an outcome and a reason, or None for a case that was left out.
    """
    outcomes = outcomes or {}
    manifest = Manifest(name, "1.2", brokers, {"producer": (), "worker": ("eta",)}, ("adapter",))
    cases = [plan_case(SPEC, id, broker, [CHECKS[id]]) for id in CHECKS for broker in brokers]
    results = [
        Result(case.id, case.broker, case.role, case.feature, [CHECKS[case.id]], *outcome)
        for case in cases
        if (outcome := outcomes.get((case.id, case.broker), outcomes.get(case.id, ["pass"])))
    ]
    selection = Selection([], len(cases), len(results), len(results), len(results) == len(cases), 1)
    servers = {broker: {"version": "9", "origin": "local"} for broker in brokers}
    verdicts = cells(SPEC, manifest, cases, results)
    built = build_report(SPEC, manifest, servers, selection, verdicts, results, exit_status)
    return json.loads(json.dumps(built))


def known(reason):
    return "known failure", reason
