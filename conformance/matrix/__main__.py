"""The command behind `tox -e matrix`: runs the suite on each adapter and updates the tables."""

import subprocess
import sys
from pathlib import Path

import click
import msgspec

from celery_conform.spec.requirements import load_spec

from .tables import Report, render, with_tables

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

# Each bundled adapter's options, in the order of the tables. Where many cases fail by timing
# out, the timeouts are shorter; gopher-celery needs 5 s to stop.
IMPLEMENTATIONS = {
    "celery-node": ["--timeout-scale=0.2"],
    "celery-rs": ["--timeout-scale=0.4"],
    "gocelery": ["--timeout-scale=0.1"],
    "gopher-celery": ["--timeout-scale=0.5"],
    "celery-5.5": ["-n", "2"],
    "celery-5.6": ["-n", "2"],
    "celery": ["-n", "2"],
    "reference": ["-n", "2"],
    "celery-app-5.4": ["-n", "2"],
    "celery-app-5.5": ["-n", "2"],
    "celery-app-5.6": ["-n", "2"],
    "celery-app-5.7": ["-n", "2"],
}


def run_suite(name: str, report: Path) -> bool:
    report.unlink(missing_ok=True)
    options = [f"--impl={name}", f"--report-json={report}", *IMPLEMENTATIONS[name]]
    command = [sys.executable, "-m", "pytest", "conformance", "-q", *options]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def read_report(path: Path) -> Report | None:
    """None unless it is the report of a whole run."""
    try:
        report = msgspec.json.decode(path.read_bytes(), type=Report)
    except (OSError, msgspec.DecodeError) as error:
        click.echo(f"{path}: {error}", err=True)
        return None
    if not report.is_complete:
        click.echo(f"{path}: the run did not judge every case", err=True)
        return None
    return report


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(IMPLEMENTATIONS)))
@click.option("--no-run", is_flag=True, help="Only rebuild the tables from the reports.")
@click.option("--partial", is_flag=True, help="Leave out implementations that have no report.")
@click.option(
    "--reports",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=HERE / "reports",
    help="The folder of the JSON reports.",
)
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=ROOT / "docs" / "matrix.md",
    help="The page whose tables are replaced.",
)
def main(names: tuple[str, ...], no_run: bool, partial: bool, reports: Path, page: Path) -> None:
    """Run the suite on the named implementations (default: all), then rebuild the tables."""
    paths = {name: reports / f"{name}.json" for name in IMPLEMENTATIONS}
    to_run = () if no_run else names or IMPLEMENTATIONS
    unexpected = [name for name in to_run if not run_suite(name, paths[name])]
    found = {name: read_report(path) for name, path in paths.items()}
    missing = [name for name, report in found.items() if report is None]
    if missing and not partial:
        raise click.ClickException(
            f"{page} is unchanged. Run {' '.join(missing)}, or leave them out with --partial."
        )
    tables = render([report for report in found.values() if report], load_spec().features)
    if missing:
        left_out = ", ".join(f"`{name}`" for name in missing)
        tables = f"Left out for want of a whole run: {left_out}.\n\n{tables}"
    try:
        page.write_text(with_tables(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    except ValueError as error:
        raise click.ClickException(f"{page}: {error}") from None
    if unexpected:
        raise click.ClickException(f"not as their manifests say: {', '.join(unexpected)}")


if __name__ == "__main__":
    main()
