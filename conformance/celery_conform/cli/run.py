"""The `run` command, which runs the cases with pytest."""

import os
import sys
from pathlib import Path

import click

from celery_conform.bundled_files import CASES

INI_FILE = Path(__file__).with_name("conform.ini")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def run(options: tuple[str, ...]) -> None:
    """Run the conformance suite on an implementation.

    \b
        celery-conform run --impl=reference --broker=redis -k retry
        celery-conform run --impl=reference LIFE-017 producer.labels_json_exactly
        celery-conform run --impl=manifest.toml --report-html=report.html

    OPTIONS are the suite's and pytest's, which `celery-conform run -h` lists, and the ids of
    requirements or cases to select.
    """
    # -P: a redis.py or pytest.py in the user's folder must not be imported.
    pytest = [sys.executable, "-P", "-m", "pytest", "-c", str(INI_FILE), f"--rootdir={CASES}"]
    os.execv(sys.executable, [*pytest, str(CASES), *options])
