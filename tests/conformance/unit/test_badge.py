"""The badge that `celery-conform badge` makes from a JSON report."""

import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from celery_conform.cli import main
from celery_conform.reports.badge import GREEN, GREY, ORANGE, RED
from tests.support.reports import RUNS, SENDS, WAITS, known, report

BROKEN = known("It is broken.")
BOTH = "producer, worker on Redis, RabbitMQ"
FIRST_RELEASE = {key: value for key, value in report().items() if key != "selection"}


def badge(run, *options):
    return CliRunner().invoke(main, ["badge", "-", *options], input=json.dumps(run))


@pytest.mark.parametrize(
    ("run", "options", "message", "colour"),
    [
        (report(), [], f"{BOTH}: conforms", GREEN),
        (report(brokers=("redis",)), [], "producer, worker on Redis: conforms", GREEN),
        (report({WAITS: BROKEN}), [], f"{BOTH}: 4 of 6 conform", ORANGE),
        (report({WAITS: ("unsupported", "It needs more.")}), [], f"{BOTH}: 4 of 6 conform", ORANGE),
        (
            report({SENDS: BROKEN, RUNS: ["fail"]}, exit_status=1),
            [],
            f"{BOTH}: 0 of 6 conform",
            RED,
        ),
        (
            report({RUNS: BROKEN}),
            ["--role=producer"],
            "producer on Redis, RabbitMQ: conforms",
            GREEN,
        ),
        (report(), ["--role=monitor"], "not claimed", GREY),
        (report({WAITS: None}), [], "partial run: 6 of 8", GREY),
        (report({WAITS: None}), ["--role=producer"], "partial run: 6 of 8", GREY),
        (report({(WAITS, "rabbitmq"): None}), ["--broker=redis"], "partial run: 7 of 8", GREY),
        (report({WAITS: ["harness error"]}), ["--role=producer"], "run did not finish", GREY),
        (report(exit_status=2), [], "run did not finish", GREY),
        (FIRST_RELEASE, [], "run may be partial", GREY),
    ],
)
def test_it_is_green_only_for_a_whole_run_that_conforms(run, options, message, colour):
    fields = json.loads(badge(run, "--format=shields", *options).output)
    assert (fields["message"], fields["color"]) == (message, colour)


def test_the_image_shows_a_reports_words_as_text():
    image = ElementTree.fromstring(badge(report() | {"spec_version": '"><b>\x1b'}).output)
    texts = [each.text for each in image.iter("{http://www.w3.org/2000/svg}text")]
    assert texts == ['Celery Wire "><b>\\x1b', f"{BOTH}: conforms"]


@pytest.mark.parametrize("run", [[], {"format": 2}, report() | {"selection": {}}])
def test_what_is_no_report_gets_an_error_and_no_file(run, tmp_path):
    done = badge(run, f"--output={tmp_path / 'badge.svg'}")
    assert (done.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "Error: cannot read" in done.output


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "it is empty"), (b"<html>", "it is not a report"), (b"\xff", "it is not a report")],
)
def test_a_file_without_json_is_explained_in_words(content, words):
    done = CliRunner().invoke(main, ["badge", "-"], input=content)
    assert done.exit_code == 1
    assert f"cannot read the report: {words}" in done.output
