"""Whole runs of the suite, on a real Redis, against adapters that are wrong in one way."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from celery_conform.bundled_files import CASES
from tests.support.conform_command import ROOT, TOY_ADAPTER

PYTEST = [sys.executable, "-m", "pytest", "conformance", "-q", "-pno:cacheprovider"]
SOUND_PRODUCER_CASE = "gives_each_task_its_own_id"
SOUND_WORKER_CASE = "keeps_positional_and_keyword_arguments_apart"


def write_manifest(folder, fault, known=None, roles='producer = ["time-limits"]\nworker = []'):
    command = json.dumps(["{python}", str(TOY_ADAPTER), fault])
    text = f'name = "toy"\nversion = "1"\nbrokers = ["redis"]\ncommand = {command}\n'
    text += f"[roles]\n{roles}\n"
    if known:
        text += f'[[known_failures]]\ncases = ["{known}"]\nreason = "It always has."\n'
    (folder / "manifest.toml").write_text(text)
    return folder / "manifest.toml"


@pytest.fixture
def run_suite(tmp_path):
    def run(fault, *cases, options=(), **claims):
        manifest = write_manifest(tmp_path, fault, **claims)
        return conform(f"--impl={manifest}", "--broker=redis", "-k", " or ".join(cases), *options)

    return run


def conform(*options):
    done = subprocess.run(
        [*PYTEST, *options], cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    return done.returncode, done.stdout + done.stderr


def failed_cases(output):
    return set(re.findall(r"^fail: \w+\.(\w+)", output, re.MULTILINE))


PRODUCER_FAULTS = {
    "swaps": "sends_time_limits_as_hard_then_soft",
    "one-tag": "never_repeats_a_delivery_tag",
    "null-kwargs": "sends_a_body_of_three_elements",
}
WORKER_FAULTS = {
    "runs-twice": "runs_a_message_once",
    "newest-first": "takes_the_oldest_first",
    "dies-of-unknown": "survives_an_unknown_task",
}
FAULTS = PRODUCER_FAULTS | WORKER_FAULTS


def test_without_a_fault_the_toy_passes_but_a_partial_run_gives_no_verdict(run_suite):
    status, output = run_suite("none", *FAULTS.values())
    assert status == 0, output
    assert re.search(r"producer +time-limits +pass 3/3", output)
    assert re.search(r"producer +core +incomplete \(5 of \d\d run\)", output)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_case_and_no_other(run_suite, fault):
    unrelated = SOUND_PRODUCER_CASE if fault in PRODUCER_FAULTS else SOUND_WORKER_CASE
    status, output = run_suite(fault, FAULTS[fault], unrelated)
    assert (status, failed_cases(output)) == (1, {FAULTS[fault]}), output
    assert " passed" in output


def test_a_failure_shows_the_sentence_the_expectation_and_the_bytes(run_suite):
    _, output = run_suite("swaps", PRODUCER_FAULTS["swaps"])
    assert "LIFE-027 says:\n    A producer MUST send time limits" in output
    words = 'Expected:\n    the header "timelimit" to be [30, 20]\n\nSeen:\n    [20, 30]\n'
    assert words in output
    assert not re.search(r"assert|Traceback|\.py::|\bNone\b|b'", output)
    assert '"timelimit": [20, 30]' in output


def test_a_variant_that_is_left_out_still_counts(tmp_path):
    function = f"test_producer.py::test_{PRODUCER_FAULTS['swaps']}"
    options = [f"--impl={write_manifest(tmp_path, 'none')}", f"{CASES / function}[redis-both]"]
    done = subprocess.run([*PYTEST[:3], *options], cwd=ROOT, capture_output=True, text=True)
    assert re.search(r"time-limits +incomplete \(1 of 3 run\)", done.stdout), done.stdout
    assert "0 of 3 claimed cells conform" in done.stdout


def test_an_id_that_names_nothing_is_refused():
    status, output = conform("--impl=reference", "producer.labels_jsn_exactly")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "did you mean producer.labels_json_exactly?" in output


def test_a_broken_should_warns_and_the_run_passes(run_suite):
    status, output = run_suite("none", "TASK-008")
    assert status == 0, output
    assert "warning: producer.counts_retries_from_zero on redis (TASK-008)" in output
    assert 'a field "retries"' in output


@pytest.mark.parametrize(
    ("fault", "scale", "cause"),
    [("exits", 1, "cannot find \\x1b[31mthe library"), ("hangs", 0.02, "in vain")],
)
def test_an_adapter_that_will_not_start_stops_the_run(run_suite, fault, scale, cause):
    status, output = run_suite(fault, "test_producer", options=[f"--timeout-scale={scale}"])
    assert status == 1
    assert "The adapter will not start" in output
    assert cause in output
    assert output.count("harness error: ") == 1


@pytest.mark.parametrize("options", [[], ["-n2"]], ids=["one-process", "xdist"])
def test_a_known_failure_passes_the_run_but_does_not_conform(run_suite, options):
    case = PRODUCER_FAULTS["swaps"]
    status, output = run_suite("swaps", case, known=f"producer.{case}", options=options)
    assert status == 0, output
    assert re.search(r"producer +time-limits +known failure 0/3", output)
    assert "It always has." in output


def test_a_known_failure_that_passes_fails_the_run(run_suite):
    status, output = run_suite("none", SOUND_PRODUCER_CASE, known=f"producer.{SOUND_PRODUCER_CASE}")
    assert status == 1
    assert "take it out of known_failures" in output


def test_a_known_failure_must_be_a_case(run_suite):
    status, output = run_suite("none", SOUND_PRODUCER_CASE, known="producer.no_such_case")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "producer.no_such_case is not a case" in output


def test_a_run_in_which_nothing_is_supported_fails(run_suite):
    status, output = run_suite("none", SOUND_WORKER_CASE, roles="producer = []")
    assert status == pytest.ExitCode.NO_TESTS_COLLECTED
    assert re.search(r"worker +core +unsupported", output)
    assert "No case ran" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "say what to check"), (["--impl=nothing"], "the bundled ones are celery")],
)
def test_a_missing_implementation_is_a_usage_error(options, message):
    status, output = conform(*options)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert message in output


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def is_adapter(process):
    with suppress(psutil.NoSuchProcess):
        return str(TOY_ADAPTER) in process.cmdline()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_an_interrupted_run_leaves_nothing_running(tmp_path, ending):
    options = [f"--impl={write_manifest(tmp_path, 'hangs')}", "--broker=redis", "-n0"]
    with psutil.Popen([*PYTEST, *options], cwd=ROOT, stdout=subprocess.DEVNULL) as run:
        wait_for(lambda: any(map(is_adapter, run.children())))
        started = run.children(recursive=True)
        run.send_signal(ending)
    wait_for(lambda: not any(map(is_running, started)))
