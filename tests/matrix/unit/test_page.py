"""docs/matrix.md, made from each adapter's stored results."""

import json
import shutil

import pytest
from click.testing import CliRunner

from celery_conform.adapters.manifest import KnownFailure, Manifest
from celery_conform.reports.faults import NO_LONGER_FAILING, UNEXPLAINED
from celery_conform.spec.requirements import BROKERS, load_spec
from conformance.matrix import __main__ as command
from conformance.matrix.page import as_text, entry, feature_table, implementation, works, worst
from conformance.matrix.summary import PLAIN_TASK_CASES, summarise
from tests.support.reports import RUNS, SENDS, SPEC, SURVIVES, WAITS, known, report

BROKEN = known("It is broken.")


def manifest(known_failures=()):
    return Manifest("client", "1.2", BROKERS, {}, ("adapter",), known_failures=known_failures)


def results(outcomes=None, known_failures=(), **how):
    return summarise(report(outcomes, **how), manifest(known_failures))


@pytest.mark.parametrize(
    ("outcomes", "runs_tasks", "eta"),
    [
        ({}, "yes", "yes"),
        ({WAITS: BROKEN}, "yes", "**no**"),
        ({WAITS: ("unsupported", "It needs more.")}, "yes", "unchecked"),
        ({SURVIVES: BROKEN}, "partly", "(yes)"),
        ({RUNS: BROKEN, WAITS: BROKEN}, "**no**", "**no**"),
        (
            {(RUNS, "rabbitmq"): BROKEN},
            "Redis: yes<br>RabbitMQ: **no**",
            "Redis: yes<br>RabbitMQ: (yes)",
        ),
    ],
)
def test_an_entry_says_how_well_a_role_works(outcomes, runs_tasks, eta):
    found = results(outcomes)
    assert (works(found, "worker"), entry(found, "worker", "eta")) == (runs_tasks, eta)


def test_an_entry_speaks_only_for_what_is_claimed():
    found = results(brokers=("redis",))
    assert (works(found, "worker"), entry(found, "monitor", "core")) == ("Redis: yes", "-")


def test_cases_with_one_cause_are_one_fault_in_the_manifests_order():
    outcomes = {SENDS: known("Many."), RUNS: known("Many."), (WAITS, "redis"): known("Worst.")}
    listed = [KnownFailure((WAITS,), "Worst.", ("redis",)), KnownFailure((SENDS, RUNS), "Many.")]
    found = results(outcomes, listed)
    assert [(each.cause, each.brokers, each.requirements) for each in found.faults] == [
        ("Worst.", ["redis"], ["TASK-004"]),
        ("Many.", ["rabbitmq", "redis"], ["TASK-001", "TASK-002"]),
    ]
    assert worst(found) == "Worst. (1&nbsp;more)"
    assert "-messages.md#task-004)" in implementation("a", found, load_spec())


def test_causes_are_the_manifests_present_ones_after_what_it_gets_wrong():
    outcomes = {RUNS: BROKEN, SURVIVES: ["fail"], SENDS: ("fail", "Fixed."), WAITS: BROKEN}
    listed = [KnownFailure((RUNS, SURVIVES), "Reworded."), KnownFailure((SENDS,), "Fixed.")]
    found = results(outcomes, listed, exit_status=1)
    assert [(each.cause, each.requirements) for each in found.faults] == [
        (NO_LONGER_FAILING, ["TASK-001"]),
        (UNEXPLAINED, ["TASK-004"]),
        ("Reworded.", ["TASK-002", "TASK-003"]),
    ]


def test_the_table_of_features_has_a_row_only_where_something_differs():
    group = {"a": results(name="a"), "b": results({WAITS: BROKEN}, name="b")}
    assert feature_table(group, SPEC).splitlines()[2:] == [
        "| worker: `eta` | yes | **no** |",
        "",
        "All of them conform for these:",
        "",
        "- producer: `core`",
        "- worker: `core`",
    ]


@pytest.mark.parametrize(
    "run",
    [report({WAITS: None}), report({WAITS: ["harness error"]}), report(exit_status=2)],
    ids=["narrowed", "harness-error", "interrupted"],
)
def test_only_a_whole_run_counts(run):
    with pytest.raises(ValueError, match="did not judge every case"):
        summarise(run, manifest())


def test_names_and_reasons_stay_text():
    assert as_text("a|<b>_ `x_y` `<`") == "a&#124;&#60;b&#62;&#95; `x_y` &#96;&#60;&#96;"


def test_the_cases_for_a_plain_task_exist():
    for id in (id for ids in PLAIN_TASK_CASES.values() for id in ids):
        file, function = id.split(".")
        path = command.ROOT / "conformance" / "celery_conform" / "cases" / f"test_{file}.py"
        assert f"def test_{function}(" in path.read_text()


def test_the_page_is_current():
    is_current = command.PAGE.read_text(encoding="utf-8") == command.current_page()
    assert is_current, "Run: uv run tox -e matrix -- --no-run"


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_run_changes_only_its_own_results(tmp_path, monkeypatch, is_whole):
    stored = shutil.copytree(command.RESULTS, tmp_path / "results")
    page = shutil.copy(command.PAGE, tmp_path / "page.md")
    for name, path in {"RESULTS": stored, "PAGE": page, "REPORTS": tmp_path}.items():
        monkeypatch.setattr(command, name, path)
    before = {path.name: path.read_bytes() for path in stored.iterdir()}
    (tmp_path / "gocelery.json").write_text(json.dumps(report({} if is_whole else {WAITS: None})))

    done = CliRunner().invoke(command.main, ["--no-run", "gocelery"])

    changed = [path.name for path in stored.iterdir() if path.read_bytes() != before[path.name]]
    assert (done.exit_code, changed) == ((0, ["gocelery.json"]) if is_whole else (1, []))
    assert ("| [client 1.2](#client-12)" in page.read_text()) is is_whole
    assert "### celery-node" in page.read_text()
