"""The results of a run with a peer, as JSON (schemas/suite/against-report.json) and as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum
from importlib.metadata import version
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.adapters.manifest import Manifest
from celery_conform.against.cases import SCENARIOS
from celery_conform.against.cluster import sides
from celery_conform.against.planning import DIRECTIONS, TO_CELERY, PeerCase
from celery_conform.printable import printable

NO_VERDICT = "This is not a conformance verdict. For that, run the suite without --against."


class Outcome(StrEnum):
    """How a case ended. The words differ from those of a conformance run, on purpose."""

    WORKS = "works"
    BROKEN = "broken"
    NOT_CLAIMED = "not claimed"
    NOT_RUN = "not run"
    ERROR = "harness error"


@dataclass(frozen=True)
class Result:
    """`problem` is one sentence, and `account` has all that led to it."""

    outcome: str
    problem: str | None = None
    account: str | None = None


def build_report(
    manifest: Manifest,
    peers: Mapping[str, Manifest],
    servers: Mapping[str, Mapping[str, str]],
    cases: Sequence[PeerCase],
    results: Mapping[str, Result],
    exit_status: int,
) -> dict[str, Any]:
    """Lists every planned case, so that one that did not run cannot be taken to work."""

    def row(case: PeerCase) -> dict[str, Any]:
        reason = case.why_unsupported(manifest)
        unrun = Result(Outcome.NOT_CLAIMED, reason) if reason else Result(Outcome.NOT_RUN)
        where = {"direction": case.direction, "broker": case.broker, "results": case.backend}
        names = {"id": case.id, "topic": case.scenario.topic}
        return names | where | asdict(results.get(case.id, unrun))

    return {
        "kind": "against",
        "format": 1,
        "suite_version": version("celery-wire"),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "exit_status": exit_status,
        "implementation": {"name": manifest.name, "version": manifest.version},
        "brokers": dict(sorted(servers.items())),
        "peers": [
            {
                "name": peer.name,
                "version": peer.version,
                "cases": [row(case) for case in cases if case.peer == name],
            }
            for name, peer in peers.items()
        ],
    }


def summarize(outcomes: Sequence[str]) -> str:
    """One cell of a table. It says `works` only if every claimed case ran and worked."""
    claimed = [each for each in outcomes if each != Outcome.NOT_CLAIMED]
    if not claimed:
        return Outcome.NOT_CLAIMED if outcomes else "-"
    for worst in (Outcome.BROKEN, Outcome.ERROR):
        if worst in claimed:
            return f"{worst.upper()} in {claimed.count(worst)} of {len(claimed)}"
    working = claimed.count(Outcome.WORKS)
    if working < len(claimed):
        return f"{working} of {len(claimed)} run"
    rest = len(outcomes) - len(claimed)
    return f"works ({working}, and {rest} not claimed)" if rest else f"works ({working})"


def summary(manifest: Manifest, peer: Manifest, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For each direction, a table of topics and brokers, and a sentence for each problem."""
    own, celery = (printable(side.name) for side in sides(manifest, peer))
    for direction in DIRECTIONS:
        client, worker = (own, celery) if direction == TO_CELERY else (celery, own)
        chosen = [row for row in rows if row["direction"] == direction]
        yield f"\n{client} as the client, with the worker of {worker} ({direction}):\n"
        yield _table(chosen)
        problems: dict[str, list[str]] = {}
        for row in chosen:
            if row["outcome"] in (Outcome.BROKEN, Outcome.ERROR):
                problems.setdefault(row["problem"], []).append(row["id"])
        for problem, (first, *others) in problems.items():
            yield (
                f"\n{first}" + (f" and {len(others)} more" if others else "") + f":\n    {problem}"
            )


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    brokers = list(dict.fromkeys(row["broker"] for row in rows))
    table = Table("topic", "results", *brokers, box=box.SIMPLE_HEAD, show_edge=False)
    for topic in dict.fromkeys(scenario.topic for scenario in SCENARIOS):
        for backend in (None, "redis", "rpc"):
            if own := [row for row in rows if (row["topic"], row["results"]) == (topic, backend)]:
                cells = [[row["outcome"] for row in own if row["broker"] == b] for b in brokers]
                table.add_row(topic, backend or "none", *map(summarize, cells))
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
