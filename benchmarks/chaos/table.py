"""The table of docs/chaos.md, and what in it fails the command."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from benchmarks.chaos.apps import AppKind
from benchmarks.chaos.plan import Cell, FaultKind, WorkerKind
from benchmarks.chaos.trial import Outcome

LEGEND = "A cell is lost / doubled / wrongly failed / never ended."
COLUMNS = {
    (AppKind.NATIVE, WorkerKind.REFERENCE): "Native app",
    (AppKind.DEFAULT, WorkerKind.REFERENCE): "Default app, ours",
    (AppKind.DEFAULT, WorkerKind.CELERY): "Default app, Celery",
    (AppKind.ACKS_LATE, WorkerKind.REFERENCE): "`acks_late`, ours",
    (AppKind.ACKS_LATE, WorkerKind.CELERY): "`acks_late`, Celery",
}
_BROKERS = {"redis": "Redis", "rabbitmq": "RabbitMQ"}


def columns(outcomes: Mapping[Cell, Outcome | str]) -> list[tuple[str, dict[str, str]]]:
    cells: dict[str, dict[str, Outcome | str]] = defaultdict(dict)
    for cell, outcome in outcomes.items():
        cells[COLUMNS[cell.app, cell.worker]][_row(cell)] = outcome
    return [(heading, _column(rows)) for heading, rows in cells.items()]


def figures(*outcomes: Outcome | str) -> str:
    counts = [
        [len(v.lost), len(v.doubled), len(v.wrongly_failed), len(v.never_ended)]
        for v in (outcome.verdict for outcome in outcomes if isinstance(outcome, Outcome))
    ]
    if len(counts) < len(outcomes):
        return "no verdict"
    return " / ".join(f"{sum(each):,}" for each in zip(*counts, strict=True))


def failures(cell: Cell, outcome: Outcome | str) -> list[str]:
    if isinstance(outcome, str):
        return [f"{cell.name} has no verdict: {outcome}"]
    if cell.worker is WorkerKind.CELERY:
        return []
    verdict = outcome.verdict
    affected = {
        "lost": verdict.lost,
        "wrongly failed": verdict.wrongly_failed,
        "never ended": verdict.never_ended,
        "early": verdict.early,
        "doubled by no fault": verdict.doubled_by_no_fault,
    }
    found = [
        f"{cell.name}: {len(tasks):,} {what}, such as {', '.join(tasks[:3])}"
        for what, tasks in affected.items()
        if tasks
    ]
    return found + ([f"{cell.name}: {outcome.exits} workers exited"] if outcome.exits else [])


def _row(cell: Cell) -> str:
    is_all = set(cell.faults) == set(FaultKind)
    faults = "all faults" if is_all else " + ".join(f"`{fault}`" for fault in cell.faults)
    return f"{_BROKERS[cell.broker]}, {faults}"


def _column(rows: dict[str, Outcome | str]) -> dict[str, str]:
    totals: Counter[str] = Counter()
    for outcome in rows.values():
        counts = _counts(outcome if isinstance(outcome, Outcome) else Outcome())
        totals.update(counts)
    return {
        **{row: figures(outcome) for row, outcome in rows.items()},
        "**Total**": f"**{figures(*rows.values())}**",
        **{name: f"{count:,}" for name, count in totals.items()},
    }


def _counts(outcome: Outcome) -> dict[str, int]:
    return {
        "Tasks confirmed": outcome.tasks,
        "Rightly failed": len(outcome.verdict.rightly_failed),
        "Early starts": len(outcome.verdict.early),
        "Workers that exited": outcome.exits,
        "Sends that raised": outcome.sends_raised,
        "Their tasks that ran": outcome.unconfirmed_run,
    }
