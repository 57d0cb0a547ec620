"""Renders a run's JSON report as one HTML page, with no script and no external resource."""

from typing import Any

import jinja2

from celery_conform.printable import printable
from celery_conform.reports.verdicts import Outcome
from celery_conform.spec.requirements import BROKERS


def _without_requirements(account: str) -> str:
    """Removes the quoted requirements from a failure's text, since the page shows them itself."""
    _, heading, rest = account.partition("\nExpected:\n")
    return heading.lstrip() + rest if heading else account


def render_html(run: dict[str, Any]) -> str:
    cases = [
        {"id": id, "broker": broker, **case}
        for id, by_broker in run["cases"].items()
        for broker, case in by_broker.items()
    ]
    grid: dict[str, dict[str, dict[str, Any]]] = {}
    for cell in run["verdicts"]:
        grid.setdefault(cell["role"], {}).setdefault(cell["feature"], {})[cell["broker"]] = cell
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("celery_conform.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.filters["without_requirements"] = _without_requirements
    return environment.get_template("report.html.jinja").render(
        run=run,
        grid=grid,
        cases=cases,
        brokers=[name for name in BROKERS if any(case["broker"] == name for case in cases)],
        totals={each.value: sum(case["outcome"] == each for case in cases) for each in Outcome},
    )
