"""Runs celery-wire's commands in the process of the test."""

import json

from click.testing import CliRunner

from celery_wire.cli.main import main


def cli(url, *arguments):
    outcome = CliRunner().invoke(main, ["-b", url, *arguments], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome


def listed(url):
    return json.loads(cli(url, "quarantine", "list", "--json").stdout)


def refused(url, *arguments):
    """The output of a command that has to fail."""
    outcome = CliRunner().invoke(main, ["-b", url, *arguments], catch_exceptions=False)
    assert outcome.exit_code != 0, outcome.output
    return outcome.output


def failed_tasks(url, *arguments):
    return json.loads(cli(url, "failed", "list", "--json", *arguments).stdout)
