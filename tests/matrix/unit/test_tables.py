"""The tables of docs/matrix.md, built from JSON reports."""

import msgspec
import pytest
from click.testing import CliRunner

from celery_conform.reports.verdicts import Cell
from conformance.matrix.__main__ import IMPLEMENTATIONS, main
from conformance.matrix.tables import END, START, Implementation, Report, as_text, entry

PASS = ("pass", 4, 4, True)
WARNING = ("warning", 3, 4, True)
WITHOUT_CORE = ("pass", 4, 4, False)
KNOWN_FAILURE = ("known failure", 1, 4, False)
FAIL = ("fail", 2, 4, False)
UNSUPPORTED = ("unsupported", 0, 0, False)


def report(redis, rabbitmq, exit_status=0):
    cells = [Cell("worker", "core", "redis", *redis), Cell("worker", "core", "rabbitmq", *rabbitmq)]
    return Report(Implementation("client", "1.2"), exit_status, {}, cells)


@pytest.mark.parametrize(
    ("redis", "rabbitmq", "expected"),
    [
        (PASS, WARNING, "yes"),
        (WITHOUT_CORE, WITHOUT_CORE, "(yes)"),
        (KNOWN_FAILURE, KNOWN_FAILURE, "**no** 1/4"),
        (PASS, FAIL, "Redis: yes<br>RabbitMQ: **no** 2/4"),
        (PASS, UNSUPPORTED, "Redis: yes"),
        (UNSUPPORTED, UNSUPPORTED, "-"),
    ],
)
def test_an_entry_speaks_for_both_brokers(redis, rabbitmq, expected):
    assert entry(report(redis, rabbitmq), "worker", "core") == expected


@pytest.mark.parametrize(
    ("rabbitmq", "exit_status", "expected"),
    [
        (FAIL, 1, True),
        (PASS, 2, False),
        (("harness error", 3, 4, False), 1, False),
        (("incomplete", 1, 1, False), 0, False),
    ],
)
def test_only_a_whole_run_counts(rabbitmq, exit_status, expected):
    assert report(PASS, rabbitmq, exit_status).is_complete is expected


def test_names_stay_text():
    assert as_text("a|<b>_ 1.0-rc") == "a&#124;&#60;b&#62;&#95; 1.0-rc"


def test_rebuilds_the_page_from_reports_alone(tmp_path):
    page, old = tmp_path / "page.md", f"Before\n{START}\nstale\n{END}\nAfter\n"
    page.write_text(old)
    first, *others = IMPLEMENTATIONS
    for name in others:
        (tmp_path / f"{name}.json").write_bytes(msgspec.json.encode(report(PASS, FAIL)))
    arguments = ["--no-run", f"--reports={tmp_path}", f"--page={page}"]

    refused = CliRunner().invoke(main, arguments)
    assert (refused.exit_code, page.read_text()) == (1, old)
    assert f"Run {first}," in refused.output

    assert CliRunner().invoke(main, [*arguments, "--partial"]).exit_code == 0
    new = page.read_text()
    assert new.count("| client 1.2 | - | - | yes | **no** 2/4 |") == len(others)
    assert new.startswith("Before\n")
    assert new.endswith("\nAfter\n")
    assert "stale" not in new
