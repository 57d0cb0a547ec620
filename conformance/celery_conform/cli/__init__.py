"""The `celery-conform` command. Each subcommand has a module."""

import click

try:
    from celery_conform.cli import badge, broker, checklist, init, run, tap, validate
except ModuleNotFoundError as error:
    raise SystemExit(f"celery-conform needs celery-wire's `conformance` extra: {error}") from None


@click.group(
    commands=[
        run.run,
        init.init,
        checklist.checklist,
        badge.badge,
        validate.validate,
        tap.tap,
        broker.broker,
    ]
)
def main() -> None:
    """Tools of the conformance suite for Celery's protocol."""
