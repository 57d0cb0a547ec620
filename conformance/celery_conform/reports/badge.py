"""Sums up a JSON report as a badge: an SVG image, or JSON for a shields.io endpoint."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

from celery_conform.printable import printable
from celery_conform.reports.verdicts import Cell, Outcome
from celery_conform.spec.checklist import BROKER_NAMES
from celery_conform.spec.requirements import BROKERS, ROLES

GREEN, ORANGE, RED, GREY = "1a7f37", "b35900", "c62828", "6e7781"
CHARACTER_WIDTH = 6.4
PADDING = 6


@dataclass(frozen=True)
class Badge:
    """The two halves of a badge, and the colour of the second."""

    label: str
    message: str
    colour: str


def summarise(
    report: dict[str, Any], roles: Collection[str] = ROLES, brokers: Collection[str] = BROKERS
) -> Badge:
    """Green only for a whole run in which each claimed cell in this scope conforms."""
    label = printable(f"Celery Wire {report['spec_version']}")
    everything = [Cell(**cell) for cell in report["verdicts"]]
    cells = [
        cell
        for cell in everything
        if cell.verdict != Outcome.UNSUPPORTED and cell.role in roles and cell.broker in brokers
    ]
    selection = report["selection"]
    if selection is None:
        return Badge(label, "run may be partial", GREY)
    if not selection["complete"]:
        return Badge(
            label, f"partial run: {selection['ran']:d} of {selection['applicable']:d}", GREY
        )
    if report["exit_status"] not in (0, 1) or any(
        cell.verdict == Outcome.HARNESS_ERROR for cell in everything
    ):
        return Badge(label, "run did not finish", GREY)
    if not cells:
        return Badge(label, "not claimed", GREY)
    scope = f"{_listed(ROLES, (cell.role for cell in cells))} on "
    scope += _listed(BROKER_NAMES.values(), (BROKER_NAMES[cell.broker] for cell in cells))
    conforming = sum(cell.conforms for cell in cells)
    if conforming == len(cells):
        return Badge(label, f"{scope}: conforms", GREEN)
    return Badge(
        label, f"{scope}: {conforming} of {len(cells)} conform", ORANGE if conforming else RED
    )


def _listed(order: Iterable[str], names: Iterable[str]) -> str:
    present = set(names)
    return ", ".join(name for name in order if name in present)


def as_shields(badge: Badge) -> str:
    fields = {"label": badge.label, "message": badge.message, "color": badge.colour}
    return json.dumps({"schemaVersion": 1, **fields}) + "\n"


def as_svg(badge: Badge) -> str:
    left = 0
    halves = []
    for words, colour in [(badge.label, "444444"), (badge.message, badge.colour)]:
        # textLength makes any font fit the box.
        length = round(len(words) * CHARACTER_WIDTH)
        halves += [
            f'<rect x="{left}" width="{length + 2 * PADDING}" height="20" fill="#{colour}"/>',
            f'<text x="{left + PADDING}" y="14" textLength="{length}">{escape(words)}</text>',
        ]
        left += length + 2 * PADDING
    title = escape(f"{badge.label}: {badge.message}")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left}" height="20" role="img" fill="#fff"'
        f' font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" aria-label="{title}">'
        f"<title>{title}</title>{''.join(halves)}</svg>\n"
    )
