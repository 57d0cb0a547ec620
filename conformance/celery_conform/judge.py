"""The hooks that make a pytest run a conformance run: plan the cases, judge them, sum up."""

import json
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from celery_conform import report, report_html, report_json
from celery_conform.adapter import AdapterWillNotStart
from celery_conform.bundled_files import CASES
from celery_conform.install import InstallError, in_writable_folder, install
from celery_conform.lab import Bench, Lab
from celery_conform.manifest import ManifestError, load_manifest, names
from celery_conform.outcomes import (
    Case,
    CaseError,
    NeedsOwnBroker,
    Outcome,
    Result,
    decide,
    plan_case,
)
from celery_conform.requirements import BROKERS, SpecError, load_spec
from celery_conform.servers import ServerError

CASE = pytest.StashKey[Case]()
BENCH = pytest.StashKey[Bench]()

# pytest's category, progress letter and word for the outcomes that it has no name for.
STATUS = {
    Outcome.FAIL: ("failed", "F", "FAILED"),  # In a fixture too, where pytest says "error".
    Outcome.WARNING: ("warned", "w", "WARNING"),
    Outcome.KNOWN_FAILURE: ("known to fail", "k", "KNOWN FAILURE"),
    Outcome.UNSUPPORTED: ("unsupported", "u", "UNSUPPORTED"),
    Outcome.HARNESS_ERROR: ("error", "E", "HARNESS ERROR"),
}
REPORTS: dict[str, Callable[[dict[str, Any]], str]] = {
    "json": lambda run: json.dumps(run, indent=2) + "\n",
    "html": report_html.render,
}


def _writable(path: Path) -> Path:
    """Finds out now, not after the run. No report of an earlier run can pass for this one's."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        raise pytest.UsageError(f"cannot write the report: {error}") from None
    return path


class Judge:
    NAME = "conformance-judge"

    def __init__(self, config: pytest.Config) -> None:
        try:
            self.spec = load_spec()
            manifest = load_manifest(config.getoption("impl"), self.spec.features)
        except (SpecError, ManifestError) as error:
            raise pytest.UsageError(report.printable(str(error))) from error
        self.manifest = in_writable_folder(manifest)
        if not config.getoption("timeout_scale") > 0:
            raise pytest.UsageError("--timeout-scale must be above 0")
        # Its successor is not in every pika 1.x.
        config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")
        self.config = config
        self.brokers = [each for each in BROKERS if each in (config.getoption("broker") or BROKERS)]
        self.results: list[Result] = []
        self.accounts_of_warnings: list[str] = []
        self.servers_used: dict[str, dict[str, str]] = {}
        # With pytest-xdist, one process installs and reports, and the others run the cases.
        self.leads = not hasattr(config, "workerinput") and not config.getoption("collectonly")
        self.report_paths = {
            kind: _writable(config.invocation_params.dir / path)
            for kind in REPORTS
            if self.leads and (path := config.getoption(f"report_{kind}"))
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not self.leads:
            return
        try:
            self._use_provided_brokers()
            if self.manifest.install:
                install(self.manifest)
        except (InstallError, ServerError) as error:
            raise pytest.UsageError(report.printable_lines(str(error))) from None

    def _use_provided_brokers(self) -> None:
        redis, amqp, api = map(
            self.config.getoption, ["redis_url", "amqp_url", "amqp_management_url"]
        )
        if (amqp is None) != (api is None):
            raise pytest.UsageError(
                "--amqp-url and --amqp-management-url (often on port 15672) go together: only the "
                "management API can show that a RabbitMQ is empty, and keep cases apart"
            )
        if (redis or amqp) and self.config.getoption("numprocesses", None):
            raise pytest.UsageError("-n cannot be used with --redis-url or --amqp-url")
        if redis is not None:
            self.lab.use_redis(redis)
        if amqp is not None:
            self.lab.use_rabbitmq(amqp, api)

    @cached_property
    def lab(self) -> Lab:
        option = self.config.getoption
        images = {broker: option(f"{broker}_image") for broker in BROKERS}
        lab = Lab(self.manifest, option("brokers_from"), images, option("timeout_scale"))
        self.config.add_cleanup(lab.close)
        return lab

    @pytest.fixture
    def bench(self, request: pytest.FixtureRequest, broker: str) -> Iterator[Bench]:
        bench = request.node.stash[BENCH] = Bench(self.lab, broker)
        yield bench
        bench.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "bench" in metafunc.fixturenames:
            metafunc.parametrize("broker", BROKERS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        others = [item for item in items if "bench" not in getattr(item, "fixturenames", ())]
        try:
            planned = {item: self._plan(item) for item in items if item not in others}
        except CaseError as error:
            raise pytest.UsageError(str(error)) from error
        cases = {item: case for item, case in planned.items() if case}
        self._refuse_stale_known_failures({case.id for case in cases.values()})
        for item, case in cases.items():
            item.stash[CASE] = case
            if reason := case.why_unsupported(self.manifest):
                item.add_marker(pytest.mark.skip(reason=reason))
        # One broker at a time, so that neighbouring cases can share an adapter.
        items[:] = others + [
            item for broker in self.brokers for item, case in cases.items() if case.broker == broker
        ]

    def _plan(self, item: pytest.Item) -> Case | None:
        assert isinstance(item, pytest.Function)
        broker, _, variant = item.callspec.id.partition("-")
        id = f"{item.path.stem.removeprefix('test_')}.{item.originalname.removeprefix('test_')}"
        id += f"[{variant}]" if variant else ""
        marker = item.get_closest_marker("checks")
        if marker is None:
            raise CaseError(f"{id} names no requirement")
        case = plan_case(self.spec, id, broker, marker.args, marker.kwargs.get("needs", ()))
        return case if marker.kwargs.get("only") in (None, broker) else None

    def _refuse_stale_known_failures(self, case_ids: set[str]) -> None:
        if any("::" in argument for argument in self.config.args):
            return  # Only part of a file was collected.
        files = {path.stem.removeprefix("test_") for path in CASES.glob("test_*.py")}
        not_collected = files - {id.partition(".")[0] for id in case_ids}
        for known in self.manifest.known_failures:
            for entry in known.cases:
                exists = any(names(entry, id) for id in case_ids)
                if not exists and entry.partition(".")[0] not in not_collected:
                    raise pytest.UsageError(
                        f"the manifest's known failure {report.printable(entry)} is not a case"
                    )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        yield
        if BENCH in item.stash:
            item.stash[BENCH].check_again()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        made = yield
        if CASE in item.stash and (call.when == "call" or call.excinfo):
            self._judge(item, call.excinfo, made)
        return made

    def _judge(
        self, item: pytest.Item, raised: pytest.ExceptionInfo[Any] | None, made: pytest.TestReport
    ) -> None:
        case, bench = item.stash[CASE], item.stash.get(BENCH, None)
        error = raised.value if raised else None
        ids = [each.id for each in case.requirements]
        if reason := case.why_unsupported(self.manifest):
            outcome = Outcome.UNSUPPORTED
        elif isinstance(error, NeedsOwnBroker):
            outcome, reason = Outcome.UNSUPPORTED, str(error)
            made.outcome, made.longrepr = "skipped", (str(item.path), 0, reason)
            ids = []  # They are claimed but not checked, so the verdict is "incomplete".
        else:
            reason = self.manifest.why_known_to_fail(case.id, case.broker)
            outcome = decide(error, is_must=case.is_must, known_to_fail=reason is not None)

        if isinstance(error, AdapterWillNotStart | ServerError):
            made.longrepr = report.printable_lines(str(error))
            item.session.shouldfail = "nothing can be checked without the adapter and the broker"
        elif raised and isinstance(error, AssertionError):
            lines = raised.traceback.cut(path=item.path)
            expected = f"{str(lines[0].statement).strip()}\n{error}"
            made.longrepr = report.failure(case, expected, bench.evidence() if bench else [])
        elif outcome is Outcome.HARNESS_ERROR:
            made.longrepr = report.printable_lines(made.longreprtext)
        elif outcome is Outcome.FAIL:
            made.outcome = "failed"
            made.longrepr = f"{case.id} passes on {case.broker}: take it out of known_failures"
        if outcome in (Outcome.WARNING, Outcome.KNOWN_FAILURE):
            made.outcome = "skipped"
            made.wasxfail = report.printable(f"{outcome}: {reason or 'a SHOULD is not followed'}")
        if bench and error:
            bench.spoiled = True

        account = None if outcome in (Outcome.PASS, Outcome.UNSUPPORTED) else made.longreprtext
        result = Result(
            case.id, case.broker, case.role, case.feature, ids, outcome.value, reason, account
        )
        item.user_properties += [  # For pytest's JUnit file.
            ("case", case.id),
            ("broker", case.broker),
            ("requirements", " ".join(ids)),
            ("outcome", outcome.value),
        ]
        # pytest-xdist carries a report's extra attributes to the process that sums up.
        vars(made).update(conformance=asdict(result), servers=bench.lab.versions if bench else {})

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        result = getattr(report, "conformance", None)
        return STATUS.get(result["outcome"]) if result else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fields := getattr(report, "conformance", None):
            result = Result(**fields)
            self.results.append(result)
            self.servers_used.update(report.servers)
            if result.outcome == Outcome.WARNING and not result.reason:
                self.accounts_of_warnings.append(report.longreprtext)

    def _nothing_ran(self) -> bool:
        ran = any(result.outcome != Outcome.UNSUPPORTED for result in self.results)
        return not ran and not self.config.getoption("collectonly")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self._nothing_ran():
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        for kind, path in self.report_paths.items():
            run = report_json.build(
                self.spec, self.manifest, self.servers_used, self.results, int(session.exitstatus)
            )
            path.write_text(REPORTS[kind](run), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write = terminalreporter.write_line
        for account in self.accounts_of_warnings:
            terminalreporter.section("warning", sep="_")
            write(account)
        title = f"{self.manifest.name} {self.manifest.version}"
        terminalreporter.section(report.printable(f"conformance of {title}"))
        for name, server in self.servers_used.items():
            write(report.printable(f"{name} {server['version']} ({server['origin']})"))
        if self.results:
            write(f"\n{report.grid(self.spec, self.results)}")
        for result in self.results:
            if result.outcome not in (Outcome.PASS, Outcome.UNSUPPORTED):
                line = f"{result.outcome}: {result.case} on {result.broker}"
                line += f" ({', '.join(result.requirements)})"
                write(report.printable(f"{line}: {result.reason}" if result.reason else line))
        if self._nothing_ran():
            write("No case ran, so nothing is shown to conform.", red=True)
