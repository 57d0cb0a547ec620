"""Renders a run's JSON report as one HTML page, with no script and no external resource."""

from typing import Any

import jinja2

from celery_conform.printable import printable
from celery_conform.reports.faults import all_cases, faults
from celery_conform.reports.verdicts import WORST_FIRST, Cell, Outcome
from celery_conform.spec.checklist import BROKER_NAMES, without_links


def _without_requirements(account: str) -> str:
    """Removes the quoted requirements from a failure's text, since the page shows them itself."""
    _, heading, rest = account.partition("\nExpected:\n")
    return heading.lstrip() + rest if heading else account


def render_html(run: dict[str, Any]) -> str:
    cells = [Cell(**cell) for cell in run["verdicts"]]
    claimed = [cell for cell in cells if cell.verdict != Outcome.UNSUPPORTED]
    rows: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in claimed:
        rows.setdefault((cell.role, cell.feature), {})[cell.broker] = cell
    unclaimed: dict[str, dict[str, None]] = {}
    for cell in cells:
        if (cell.role, cell.feature) not in rows:
            unclaimed.setdefault(cell.role, {})[cell.feature] = None
    cases = [
        case
        for case in all_cases(run)
        if case["broker"] in rows.get((case["role"], case["feature"]), ())
    ]
    cases.sort(key=lambda case: WORST_FIRST.index(case["outcome"]))
    named = {id for case in cases for id in case["requirements"]}
    named |= {id for cell in claimed for id in cell.unchecked}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("celery_conform.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.filters["without_links"] = without_links
    environment.filters["without_requirements"] = _without_requirements
    return environment.get_template("report.html.jinja").render(
        run=run,
        claimed=claimed,
        rows=rows,
        unclaimed=unclaimed,
        cases=cases,
        faults=faults(cases),
        requirements={id: each for id, each in run["requirements"].items() if id in named},
        broker_names=BROKER_NAMES,
        brokers=[name for name in BROKER_NAMES if any(cell.broker == name for cell in claimed)],
        totals={each.value: sum(case["outcome"] == each for case in cases) for each in Outcome},
    )
