"""The `tap` command. It imports the checker only when it runs, to keep `--help` quick."""

import signal
import sys
import time
from contextlib import closing
from itertools import islice
from threading import Event
from urllib.parse import urlsplit

import click

from celery_conform.capture.model import CaptureError

_BODY_WIDTH = 300
_SCHEMES = ("redis", "rediss", "amqp", "amqps")
_BAD_URL = (
    "expected redis://HOST:PORT/DATABASE or amqp://USER:PASSWORD@HOST:PORT/VHOST (rediss and amqps "
    "for TLS), with any / ? # or @ in the password percent-encoded"
)


@click.command()
@click.argument("url", envvar="CELERY_BROKER_URL")
@click.option(
    "--bind",
    "bindings",
    nargs=2,
    multiple=True,
    metavar="EXCHANGE KEY",
    help="On RabbitMQ, also watch what this exchange routes with this key.",
)
@click.option("--count", type=click.IntRange(min=1), help="Stop after this many messages.")
@click.option("--full", is_flag=True, help=f"Do not cut bodies at {_BODY_WIDTH} characters.")
def tap(url: str, bindings: tuple[tuple[str, str], ...], count: int | None, full: bool) -> None:
    """Print a broker's traffic, decoded and checked, until Ctrl-C. It consumes nothing.

    URL defaults to $CELERY_BROKER_URL. The exit status is as for validate.
    """
    from celery_conform.capture import rabbitmq_tap, redis_tap
    from celery_conform.capture.printer import Printer, as_text

    address = _without_secrets(url)
    if bindings and address.startswith("redis"):
        raise click.UsageError("--bind is for RabbitMQ. On Redis the tap sees every queue.")

    def announce(limits: str) -> None:
        click.echo(as_text(f"Watching {address}. {limits}"), err=True)

    printer = Printer(None if full else _BODY_WIDTH)
    stop = _stop_on_signal()
    if address.startswith("redis"):
        traffic = redis_tap.watch(url, stop, announce)
    else:
        traffic = rabbitmq_tap.watch(url, stop, announce, bindings)
    try:
        with closing(traffic):
            for place, open in islice(traffic, count):
                printer.message(f"{time.strftime('%H:%M:%S')} {place}", open)
    except CaptureError as error:
        printer.error(address, str(error))
    sys.exit(printer.finish())


def _stop_on_signal() -> Event:
    """Returns an event that the first SIGINT or SIGTERM sets. A second signal ends the process.

    KeyboardInterrupt is not used, because pika cannot close after an exception inside it.
    """
    stop = Event()

    def handle(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        stop.set()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def _without_secrets(url: str) -> str:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:  # Its text can quote the password.
        raise click.BadParameter(_BAD_URL, param_hint="URL") from None
    is_cut_short = "@" in parts.path + parts.query + parts.fragment
    if parts.scheme not in _SCHEMES or not parts.hostname or is_cut_short:
        raise click.BadParameter(_BAD_URL, param_hint="URL")
    login = f"{parts.username}:***@" if parts.password else ""
    return f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}{parts.path}"
