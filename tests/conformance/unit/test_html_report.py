"""The HTML report works as a lone file."""

import re

import pytest

from celery_conform.reports.html import render_html
from tests.support.reports import RUNS, SENDS, SURVIVES, WAITS, known, report

RUN = report(
    {SENDS: known("No <handshake>."), SURVIVES: known("No <handshake>."), RUNS: ["fail"]},
    exit_status=1,
)


@pytest.mark.parametrize("run", [RUN, report({WAITS: None}), report({WAITS: ["unsupported"]})])
def test_every_link_leads_to_one_place_in_the_page(run):
    page = render_html(run)
    places = [f"#{id}" for id in re.findall(r' id="([^"]+)"', page)]
    assert {"#TASK-002"} < set(re.findall(r'href="([^"]+)"', page)) <= set(places)
    assert len(places) == len(set(places))
    assert '<p id="TASK-002"><b>TASK-002</b> A worker MUST run a <code>task</code>.' in page


def test_failures_are_grouped_by_cause_and_those_that_fail_the_run_come_first():
    section = render_html(RUN).partition("Failures, by cause")[2].partition("<h2>")[0]
    assert re.findall(r"<b>(.*)</b>|(\d cases) of", section) == [
        ("Failures that the manifest does not explain.", ""),
        ("", "2 cases"),
        ("No &lt;handshake&gt;.", ""),
        ("", "4 cases"),
    ]


def test_only_a_partial_run_says_so():
    assert "This run is partial:</b> 6 of 8 cases run." in render_html(report({WAITS: None}))
    assert "partial" not in render_html(RUN)
