"""The command behind `tox -e matrix`: runs adapters, stores their results and updates the page."""

import subprocess
import sys
from pathlib import Path

import click

from celery_conform.adapters.manifest import load_manifest
from celery_conform.reports.json import read_report
from celery_conform.spec.requirements import load_spec

from . import page, summary

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
REPORTS = HERE / "reports"
RESULTS = HERE / "results"
PAGE = ROOT / "docs" / "matrix.md"

# Each bundled adapter's options, in the order of the page. Where many cases fail by timing
# out, the timeouts are shorter; gopher-celery needs 5 s to stop. A table has room for four columns.
GROUPS: dict[str, dict[str, list[str]]] = {
    "Libraries in other languages": {
        "celery-node": ["--timeout-scale=0.3"],
        "celery-rs": ["--timeout-scale=0.4"],
        "gocelery": ["--timeout-scale=0.2"],
        "gopher-celery": ["--timeout-scale=0.5"],
    },
    "Celery and the reference": {
        name: [] for name in ("celery-5.5", "celery-5.6", "celery", "reference")
    },
    "Celery apps on our worker": {
        f"celery-app-{version}": [] for version in ("5.4", "5.5", "5.6", "5.7")
    },
}
OPTIONS = {name: options for group in GROUPS.values() for name, options in group.items()}


def run_suite(name: str) -> None:
    (REPORTS / f"{name}.json").unlink(missing_ok=True)
    reports = [f"--report-{kind}={REPORTS / name}.{kind}" for kind in ("json", "html")]
    options = [f"--impl={name}", *reports, *OPTIONS[name]]
    subprocess.run([sys.executable, "-m", "pytest", "conformance", "-q", *options], cwd=ROOT)


def store(name: str) -> str | None:
    """Replaces the adapter's results with those of its last report. Returns any problem."""
    manifest = load_manifest(name, load_spec())
    try:
        results = summary.summarise(read_report((REPORTS / f"{name}.json").read_bytes()), manifest)
    except (OSError, ValueError) as error:
        return f"{name} keeps its earlier results: {error}"
    summary.write(RESULTS / f"{name}.json", results)
    reasons = {known.reason for known in manifest.known_failures}
    if any(fault.cause not in reasons for fault in results.faults):
        return f"{name} is not as its manifest says: see {REPORTS / name}.html"
    return None


def current_page() -> str:
    paths = {path.stem: path for path in RESULTS.glob("*.json")}
    groups = {
        heading: {name: summary.read(paths[name]) for name in group if name in paths}
        for heading, group in GROUPS.items()
    }
    return page.updated(PAGE.read_text(encoding="utf-8"), groups, load_spec())


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(OPTIONS)))
@click.option(
    "--no-run", is_flag=True, help="Run nothing. A named adapter's last report is stored again."
)
def main(names: tuple[str, ...], no_run: bool) -> None:
    """Run the suite on the named adapters (default: all), and update their part of the matrix."""
    problems = []
    for name in names or (() if no_run else OPTIONS):
        if not no_run:
            run_suite(name)
        problems.append(store(name))
    try:
        PAGE.write_text(current_page(), encoding="utf-8")
    except ValueError as error:
        problems.append(f"{PAGE}: {error}")
    if any(problems):
        raise click.ClickException("\n".join(filter(None, problems)))


if __name__ == "__main__":
    main()
