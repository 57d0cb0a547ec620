"""The `celery-wire` command."""

from typing import Any

import click

from celery_wire.cli.app_options import AppOptions, app_options
from celery_wire.cli.commands import beat, control, events, multi, quarantine, queues, tasks
from celery_wire.cli.commands.worker import health, worker
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.text import printable


class _Commands(click.Group):
    """The group of all commands. It prints the library's errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CeleryWireError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@app_options
@click.version_option(package_name="celery-wire")
@click.pass_context
def main(
    context: click.Context, app: str | None, broker: str | None, result_backend: str | None
) -> None:
    """Run and manage workers that speak Celery's protocol."""
    context.obj = AppOptions(app, broker, result_backend)


for command in (
    worker,
    health,
    multi.multi,
    queues.queues,
    queues.migrate,
    queues.shell,
    beat.beat,
    control.status,
    control.inspect,
    control.control,
    events.events,
    tasks.call,
    tasks.result,
    tasks.purge,
    quarantine.quarantine,
    quarantine.unpark,
):
    main.add_command(command)
