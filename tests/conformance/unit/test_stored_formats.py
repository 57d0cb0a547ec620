"""A report and a manifest as the first release stored them."""

import json
import tomllib
from pathlib import Path

import msgspec
import pytest

from celery_conform.adapters.manifest import load_manifest
from celery_conform.reports.html import render_html
from celery_conform.reports.json import read_report
from celery_conform.spec.requirements import load_spec
from tests.support.conform_command import validate

REPORT = Path(__file__).with_name("stored") / "report-spec-1.0.json"
MANIFEST = REPORT.with_name("manifest-spec-1.0.toml")


def is_within(old, new):
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return all(is_within(*pair) for pair in zip(old, new, strict=True))
    return old == new


def test_an_old_report_fits_the_schema_and_opens_whole():
    old, report = json.loads(REPORT.read_bytes()), read_report(REPORT.read_bytes())
    validate("report", old)
    assert is_within(old, report)
    assert (report["spec_version"], report["selection"]) == ("1.0", None)
    assert {(c["spec_version"], c["applicable"]) for c in report["verdicts"]} == {("1.0", None)}
    assert "sends_time_limits_as_hard_then_soft" in render_html(report)


@pytest.mark.parametrize("data", [b"", b"[]", b"{}", b'{"format": 2}', b'{"format": 1}'])
def test_other_bytes_are_no_report(data):
    with pytest.raises(ValueError, match=r"is empty|not a report|format is 2"):
        read_report(data)


def test_an_old_manifest_opens_whole():
    manifest = msgspec.to_builtins(load_manifest(str(MANIFEST), load_spec()))
    assert is_within(tomllib.loads(MANIFEST.read_text()), manifest)
