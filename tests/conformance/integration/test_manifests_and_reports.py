"""Manifests, the install command and reports."""

import tomllib
from xml.etree import ElementTree

import pytest

from celery_conform.adapters.manifest import load_manifest
from celery_conform.bundled_files import ADAPTERS
from celery_conform.drivers import probe
from celery_conform.spec.requirements import load_spec
from tests.support.conform_command import (
    ONE_CASE,
    TOY,
    conform,
    report,
    run,
    validate,
    write_manifest,
)

MARKUP = "<script>alert(1)</script>\x1b[2J"
SECRET_URLS = "redis://:hunter2@host redis://host?password=hunter2"


@pytest.mark.parametrize(
    "path", sorted(ADAPTERS.glob("*/manifest.toml")), ids=lambda p: p.parent.name
)
def test_bundled_manifests_fit_the_schema(path):
    validate("manifest", tomllib.loads(path.read_text()))


def test_the_probes_answers_fit_the_schema():
    for answer in (probe.returns(1), probe.raises("no")):
        validate("probe-answer", answer)


def test_init_writes_a_valid_manifest_and_overwrites_none(tmp_path):
    assert conform(tmp_path, "init")[0] == 0
    assert load_manifest(str(tmp_path), load_spec()).claims("producer", "core")
    (tmp_path / "manifest.toml").write_text("mine")
    status, output = conform(tmp_path, "init")
    assert (status, (tmp_path / "manifest.toml").read_text()) == (1, "mine")
    assert "File exists" in output


def test_a_failed_install_is_one_message_with_its_output(tmp_path):
    write_manifest(tmp_path, command=["true"], install=["sh", "-c", "echo no $0; exit 3", "luck"])
    status, output = run(tmp_path)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert output.count("install command failed: it exited with status 3") == 1
    assert "    no luck" in output


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --not-for-the-suite\n")
    write_manifest(
        folder,
        'producer = ["time-limits"]',
        name=MARKUP,
        install=["sh", "-c", "echo built >>installs"],
        command=["sh", "-c", f'echo "$0"; echo "{SECRET_URLS}"; exec "$@"', MARKUP, *TOY, "swaps"],
    )
    cases = ["producer.gives_each_task_its_own_id", "LIFE-027"]
    reports = ["--report-html=out/report.html", "--junitxml=junit.xml"]
    status, output = run(folder, "--broker=redis", *cases, "-n2", *reports)
    assert status == 1, output
    return folder, output


def test_install_runs_once_for_several_processes(failed_run):
    assert (failed_run[0] / "installs").read_text() == "built\n"


def test_the_json_report_has_versions_verdicts_and_cases(failed_run):
    written = report(failed_run[0])
    assert written["implementation"] == {"name": MARKUP, "version": "1"}
    assert written["brokers"]["redis"]["version"][0].isdigit()
    verdicts = [(each["feature"], each["verdict"], each["ran"]) for each in written["verdicts"]]
    claimed = [each for each in verdicts if each[1] != "unsupported"]
    assert claimed == [("core", "incomplete", 1), ("time-limits", "fail", 3)]
    assert (written["selection"]["ran"], written["selection"]["complete"]) == (4, False)
    assert written["selection"]["narrowed_by"][1:] == ["LIFE-027", "--broker redis"]
    assert written["cases"]["producer.gives_each_task_its_own_id"]["redis"]["outcome"] == "pass"


def test_the_page_and_the_terminal_show_an_implementations_text_as_text(failed_run):
    folder, output = failed_run
    page = (folder / "out" / "report.html").read_text()
    assert "producer:\n    &lt;script&gt;alert(1)&lt;/script&gt;\\x1b[2J" in page
    assert "A producer MUST send time limits" in page
    assert "timelimit&#34;: [20, 30]" in page
    assert "<script" not in page
    assert "\x1b[2J" not in page + output


def test_no_report_shows_a_secret(failed_run):
    folder, output = failed_run
    files = [
        (folder / name).read_text() for name in ("report.json", "out/report.html", "junit.xml")
    ]
    for text in [output, *files]:
        assert "redis://:***@host redis://host?password=***" in text
        assert "hunter2" not in text


def test_the_junit_file_names_requirements(failed_run):
    case = ElementTree.parse(failed_run[0] / "junit.xml").find(".//testcase[failure]")
    assert case.find(".//property[@name='requirements']").get("value") == "LIFE-027"
    assert "A producer MUST send time limits" in case.find("failure").text


def test_an_earlier_report_does_not_outlive_a_refused_manifest(tmp_path):
    write_manifest(tmp_path, 'producer = ["retry"]', command=["true"])
    (tmp_path / "report.json").write_text("conforms")
    status, output = run(tmp_path)
    assert (status, (tmp_path / "report.json").read_text()) == (pytest.ExitCode.USAGE_ERROR, "")
    assert "a producer cannot claim 'retry', which is a feature of a worker" in output


def test_a_case_whose_process_crashes_has_not_run(tmp_path):
    crash_once = 'mkdir crashed && kill -KILL $PPID && exit; exec "$@"'
    command = ["sh", "-c", crash_once, "sh", *TOY, "none"]
    write_manifest(tmp_path, 'producer = ["time-limits"]', command=command)
    status, output = run(tmp_path, "--broker=redis", "LIFE-027", "-n1")
    assert status == 1, output
    (cell,) = [each for each in report(tmp_path)["verdicts"] if each["ran"]]
    assert (cell["verdict"], cell["passed"], cell["applicable"]) == ("incomplete", 2, 3)


def test_a_report_that_cannot_be_written_stops_the_run_at_once(tmp_path):
    status, output = run(tmp_path, *ONE_CASE, "--report-html=.", impl="reference")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "cannot write the report" in output
