"""The `broker` command, which runs throwaway brokers until it is interrupted."""

import shlex
import signal
import time
from contextlib import ExitStack, suppress

import click

from celery_conform import servers


@click.command()
@click.option(
    "--broker",
    "brokers",
    type=click.Choice(servers.BROKERS),
    multiple=True,
    help="The broker to start.  [default: both]",
)
@click.option(
    "--brokers-from",
    "source",
    type=click.Choice(servers.SOURCES),
    default="auto",
    show_default=True,
    help="Containers or child processes. auto takes Docker if an engine answers.",
)
@click.option("--redis-image", metavar="IMAGE", help=f"[default: {servers.IMAGES['redis']}]")
@click.option("--rabbitmq-image", metavar="IMAGE", help=f"[default: {servers.IMAGES['rabbitmq']}]")
def broker(
    brokers: tuple[servers.Broker, ...],
    source: servers.Source,
    redis_image: str | None,
    rabbitmq_image: str | None,
) -> None:
    """Run throwaway brokers until Ctrl-C, and print their URLs as shell commands.

    With both, RabbitMQ carries the tasks and Redis stores the results.
    """
    images = {"redis": redis_image, "rabbitmq": rabbitmq_image}
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            running: dict[servers.Broker, servers.Server] = {}
            for name in dict.fromkeys(brokers or servers.BROKERS):
                click.echo(f"Starting {name} (the first run downloads it)...", err=True)
                running[name] = stack.enter_context(servers.start(name, source, images[name]))
            _announce(running)
            while True:
                time.sleep(1)
                for server in running.values():
                    server.check()
    except servers.ServerError as error:
        raise click.ClickException(str(error)) from None


def _announce(running: dict[servers.Broker, servers.Server]) -> None:
    for server in running.values():
        click.echo(f"Running {server.name} {server.version} ({server.origin})", err=True)
    click.echo("Paste these lines into another shell. Ctrl-C here discards everything.\n", err=True)
    carrier = running.get("rabbitmq") or running["redis"]
    backend = running["redis"].url if "redis" in running else "rpc://"
    click.echo(f"export CELERY_BROKER_URL={shlex.quote(carrier.url)}")
    click.echo(f"export CELERY_RESULT_BACKEND={shlex.quote(backend)}")
