"""Gathers the results of a run, prints the summary and writes the report files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from celery_conform.plugin.collection import CollectionPlugin
from celery_conform.plugin.selection import narrowed_by
from celery_conform.printable import printable
from celery_conform.reports.html import render_html
from celery_conform.reports.json import Selection, build_report
from celery_conform.reports.text import grid, totals, why_skipped, why_unchecked
from celery_conform.reports.verdicts import Cell, Outcome, Result, cells, worst_of_each

REPORTS: dict[str, Callable[[dict[str, Any]], str]] = {
    "json": lambda run: json.dumps(run, indent=2) + "\n",
    "html": render_html,
}


def writable(path: Path) -> Path:
    """Empties the file before the run.

    A bad path then fails at once, and an earlier run's report cannot be mistaken for this one's.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        raise pytest.UsageError(f"cannot write the report: {error}") from None
    return path


def empty_reports(config: pytest.Config) -> dict[str, Path]:
    """The path of each kind of report that was asked for."""
    return {
        kind: writable(config.invocation_params.dir / path)
        for kind in REPORTS
        if (path := config.getoption(f"report_{kind}"))
    }


class ReportPlugin:
    """Reports on the whole run, and fails one in which no case ran."""

    def __init__(
        self,
        config: pytest.Config,
        collection: CollectionPlugin,
        report_paths: dict[str, Path],
        is_main: bool,
    ) -> None:
        self.config = config
        self.collection = collection
        self.manifest = collection.manifest
        self.is_main = is_main
        self.is_stopping = False
        self._reports: list[pytest.TestReport] = []
        self.verdicts: list[Cell] = []
        self.results: list[Result] = []
        self.warnings: list[str] = []
        self.servers_used: dict[str, dict[str, str]] = {}
        self.report_paths = report_paths

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if getattr(report, "stops_run", False):
            if self.is_stopping:  # Each process finds that the adapter will not start.
                report.longrepr = str(report.longrepr).partition("\n")[0]
            self.is_stopping = True
        if fields := getattr(report, "conformance", None):
            result = Result(**fields)
            self.results.append(result)
            self._reports.append(report)
            self.servers_used.update(report.servers)
            if result.outcome == Outcome.WARNING and not result.reason:
                self.warnings.append(str(report.longrepr))

    def _nothing_ran(self) -> bool:
        return all(result.outcome == Outcome.UNSUPPORTED for result in self.results)

    def _selection(self) -> Selection:
        applicable = {
            (case.id, case.broker)
            for case in self.collection.all_cases
            if not case.why_unsupported(self.manifest)
        }
        selected = {(case.id, case.broker) for case in self.collection.selected}
        outcomes = {(each.case, each.broker): each.outcome for each in self.results}
        ran = {key for key, outcome in outcomes.items() if outcome != Outcome.UNSUPPORTED}
        return Selection(
            narrowed_by(self.config),
            len(applicable),
            len(applicable & selected),
            len(applicable & ran),
            complete=bool(applicable) and applicable <= outcomes.keys(),
            timeout_scale=self.config.getoption("timeout_scale"),
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.is_main:
            return
        if session.exitstatus == pytest.ExitCode.OK and self._nothing_ran():
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        has_given_up = (
            self.is_stopping or 0 < (self.config.option.maxfail or 0) <= session.testsfailed
        )
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and has_given_up:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # As without pytest-xdist.
        for report in self._reports:
            # Or else pytest heads each failure with the Python of the process that ran the case.
            vars(report).pop("node", None)
        spec = self.collection.spec
        self.results = worst_of_each(self.results)
        self.verdicts = cells(spec, self.manifest, self.collection.all_cases, self.results)
        for kind, path in self.report_paths.items():
            run = build_report(
                spec,
                self.manifest,
                self.servers_used,
                self._selection(),
                self.verdicts,
                self.results,
                int(session.exitstatus),
            )
            path.write_text(REPORTS[kind](run), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self.is_main:
            return
        write = terminalreporter.write_line
        for account in self.warnings:
            terminalreporter.section("warning", sep="_")
            write(account)
        title = f"{self.manifest.name} {self.manifest.version}"
        terminalreporter.section(printable(f"conformance of {title}"))
        for name, server in self.servers_used.items():
            write(printable(f"{name} {server['version']} ({server['origin']})"))
        if self.results:
            write(f"\n{grid(self.verdicts, self.results)}")
        for result in self.results:
            if result.outcome not in (Outcome.PASS, Outcome.UNSUPPORTED):
                line = f"{result.outcome}: {result.case} on {result.broker}"
                line += f" ({', '.join(result.requirements)})"
                write(printable(f"{line}: {result.reason}" if result.reason else line))
        for line in why_unchecked(self.verdicts, self.results):
            write(line)
        for line in why_skipped(self.manifest, self.collection.all_cases, self.results):
            write(line)
        if self._nothing_ran():
            write("No case ran, so nothing is shown to conform.", red=True)
        else:
            write("\n".join(totals(self._selection(), self.verdicts)))
