"""The `badge` command, which turns a JSON report into a badge for a README."""

from typing import BinaryIO, TextIO

import click

from celery_conform.printable import printable
from celery_conform.spec.requirements import BROKERS, ROLES


@click.command()
@click.argument("report", type=click.File("rb"))
@click.option(
    "--role", "roles", type=click.Choice(ROLES), multiple=True, help="[default: all claimed]"
)
@click.option(
    "--broker", "brokers", type=click.Choice(BROKERS), multiple=True, help="[default: all claimed]"
)
@click.option(
    "--format",
    type=click.Choice(["svg", "shields"]),
    default="svg",
    show_default=True,
    help="An image, or JSON for a shields.io endpoint badge.",
)
@click.option(
    "--output", type=click.File("w", encoding="utf-8"), default="-", help="[default: stdout]"
)
def badge(
    report: BinaryIO, roles: tuple[str, ...], brokers: tuple[str, ...], format: str, output: TextIO
) -> None:
    """Make a badge from REPORT, a file that `run --report-json` wrote.

    It is green only if no case was left out, and every feature that is claimed for these roles
    and brokers conforms.
    """
    from celery_conform.reports.badge import as_shields, as_svg, summarise
    from celery_conform.reports.json import read_report

    try:
        summary = summarise(read_report(report.read()), roles or ROLES, brokers or BROKERS)
    except (ValueError, KeyError, TypeError) as error:
        raise click.ClickException(printable(f"cannot read the report: {error}")) from None
    output.write(as_svg(summary) if format == "svg" else as_shields(summary))
