"""The `celery-wire` command."""

import os
from typing import Any

import click

from celery_wire.cli.app_options import AppOptions, app_options
from celery_wire.cli.commands import (
    beat,
    check,
    control,
    dashboard,
    events,
    kept,
    migrate,
    multi,
    queued,
    queues,
    shell,
    tasks,
)
from celery_wire.cli.commands.worker import health, run, worker
from celery_wire.cli.names import SuggestingGroup
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.text import printable


class _Commands(SuggestingGroup):
    """The group of all commands. It prints the library's errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CeleryWireError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@app_options
@click.option("--workdir", envvar="CELERY_WORKDIR", type=click.Path(exists=True, file_okay=False))
@click.option("--config", envvar="CONFIG_MODULE", metavar="MODULE", help="A Celery app's settings.")
@click.option("--loader", envvar="LOADER", metavar="NAME", help="A Celery app's loader.")
@click.option("--skip-checks", envvar="SKIP_CHECKS", is_flag=True, help="Skip Django's checks.")
@click.option("-C", "--no-color", is_flag=True)
@click.option("-q", "--quiet", envvar="CELERY_QUIET", is_flag=True, help="Print no banner.")
@click.version_option(package_name="celery-wire")
@click.pass_context
def main(
    context: click.Context,
    /,
    workdir: str | None,
    config: str | None,
    loader: str | None,
    skip_checks: bool,
    no_color: bool,
    **options: Any,
) -> None:
    """Run and manage workers that speak Celery's protocol."""
    if workdir:
        os.chdir(workdir)
    for_celery = {"CONFIG_MODULE": config, "LOADER": loader, "SKIP_CHECKS": skip_checks and "true"}
    os.environ.update({f"CELERY_{name}": value for name, value in for_celery.items() if value})
    no_color |= any(map(os.environ.get, ("NO_COLOR", "CELERY_NO_COLOR")))
    context.obj = AppOptions(no_color=no_color, **options)


for command in (
    worker,
    run,
    check.check,
    health,
    multi.multi,
    queues.queues,
    queues.pause,
    queues.resume,
    queued.waiting,
    queued.parked,
    queued.purge,
    queued.unpark,
    migrate.migrate,
    shell.shell,
    beat.beat,
    control.status,
    control.inspect,
    control.control,
    events.events,
    dashboard.dashboard,
    tasks.call,
    tasks.result,
    kept.failed,
    kept.quarantine,
):
    main.add_command(command)
