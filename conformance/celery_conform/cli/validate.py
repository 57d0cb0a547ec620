"""The `validate` command. It imports the checker only when it runs, to keep `--help` quick."""

import sys
from functools import partial

import click

from celery_conform.capture.model import CaptureError


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--bodies", is_flag=True, help="Print each decoded body too.")
def validate(files: tuple[str, ...], bodies: bool) -> None:
    """Check saved messages, with no broker.

    A FILE holds Redis envelopes, results, events or control messages, as JSON or JSON lines.
    - is standard input. Exits with 1 if a MUST is broken, and 2 if something cannot be read.
    """
    from celery_conform.capture.files import read_messages
    from celery_conform.capture.parsing import from_saved
    from celery_conform.capture.printer import Printer

    printer = Printer(None if bodies else 0)
    for path in files:
        name = "stdin" if path == "-" else path
        try:
            with click.open_file(path, "rb") as file:
                for place, value in read_messages(file):
                    printer.message(f"{name}:{place}", partial(from_saved, value))
        except BrokenPipeError:
            raise
        except OSError as error:
            printer.error(name, error.strerror or str(error))
        except CaptureError as error:
            printer.error(name, str(error))
    sys.exit(printer.finish())
