"""Logging for the commands that keep running."""

import logging

import click

from celery_wire.protocol.text import printable

loglevel_option = click.option(
    "-l",
    "--loglevel",
    type=click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False),
    default="warning",
    show_default=True,
)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that no text of a task's can pass for a record of its own.
        return "\n  ".join(map(printable, super().format(record).rstrip("\n").split("\n")))


def set_up_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter("[%(asctime)s %(levelname)s %(process)d] %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger().setLevel(level.upper())
    # At debug level, py-amqp logs twice a second.
    logging.getLogger("amqp").setLevel(max(logging.getLogger().level, logging.INFO))
