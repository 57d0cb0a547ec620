"""Gathers the results of a run, prints the summary and writes the report files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.printable import printable
from celery_conform.reports.html import render_html
from celery_conform.reports.json import build_report
from celery_conform.reports.text import grid
from celery_conform.reports.verdicts import Outcome, Result
from celery_conform.spec.requirements import Spec

REPORTS: dict[str, Callable[[dict[str, Any]], str]] = {
    "json": lambda run: json.dumps(run, indent=2) + "\n",
    "html": render_html,
}


def _writable(path: Path) -> Path:
    """Empties the file before the run.

    A bad path then fails at once, and an earlier run's report cannot be mistaken for this one's.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        raise pytest.UsageError(f"cannot write the report: {error}") from None
    return path


class ReportPlugin:
    """Reports on the whole run, and fails one in which no case ran."""

    def __init__(
        self, config: pytest.Config, spec: Spec, manifest: Manifest, is_main: bool
    ) -> None:
        self.config = config
        self.spec = spec
        self.manifest = manifest
        self.results: list[Result] = []
        self.warnings: list[str] = []
        self.servers_used: dict[str, dict[str, str]] = {}
        self.report_paths = {
            kind: _writable(config.invocation_params.dir / path)
            for kind in REPORTS
            if is_main and (path := config.getoption(f"report_{kind}"))
        }

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fields := getattr(report, "conformance", None):
            result = Result(**fields)
            self.results.append(result)
            self.servers_used.update(report.servers)
            if result.outcome == Outcome.WARNING and not result.reason:
                self.warnings.append(report.longreprtext)

    def _nothing_ran(self) -> bool:
        ran = any(result.outcome != Outcome.UNSUPPORTED for result in self.results)
        return not ran and not self.config.getoption("collectonly")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self._nothing_ran():
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        for kind, path in self.report_paths.items():
            run = build_report(
                self.spec, self.manifest, self.servers_used, self.results, int(session.exitstatus)
            )
            path.write_text(REPORTS[kind](run), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write = terminalreporter.write_line
        for account in self.warnings:
            terminalreporter.section("warning", sep="_")
            write(account)
        title = f"{self.manifest.name} {self.manifest.version}"
        terminalreporter.section(printable(f"conformance of {title}"))
        for name, server in self.servers_used.items():
            write(printable(f"{name} {server['version']} ({server['origin']})"))
        if self.results:
            write(f"\n{grid(self.spec, self.results)}")
        for result in self.results:
            if result.outcome not in (Outcome.PASS, Outcome.UNSUPPORTED):
                line = f"{result.outcome}: {result.case} on {result.broker}"
                line += f" ({', '.join(result.requirements)})"
                write(printable(f"{line}: {result.reason}" if result.reason else line))
        if self._nothing_ran():
            write("No case ran, so nothing is shown to conform.", red=True)
