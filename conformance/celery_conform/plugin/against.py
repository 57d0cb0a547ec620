"""With `--against`, runs the cases with a peer in place of the conformance cases."""

import json
from collections.abc import Callable, Generator
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from celery_conform.adapters.install import InstallError, install
from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.process import AdapterWillNotStart
from celery_conform.against.cases import SCENARIOS
from celery_conform.against.harness import CaseFailure, PeerHarness
from celery_conform.against.peers import load_peer
from celery_conform.against.planning import PeerCase, plan
from celery_conform.against.report import NO_VERDICT, Outcome, Result, build_report, summary
from celery_conform.harness.run import RunHarness
from celery_conform.plugin.reporting import writable
from celery_conform.printable import printable, printable_lines
from celery_conform.servers import ServerError
from celery_conform.spec.requirements import BROKERS, Spec


class PeerItem(pytest.Item):
    """One case with a peer, as pytest runs it."""

    def __init__(self, *, case: PeerCase, run: Callable[[PeerCase], None], **others: Any) -> None:
        super().__init__(name=case.id, nodeid=case.id, **others)
        self._case, self._run = case, run

    def runtest(self) -> None:
        self._run(self._case)

    def reportinfo(self) -> tuple[str, int, str]:
        return self.name, 0, self.name


class BrokerScheduling(LoadScopeScheduling):  # type: ignore[misc]
    """Gives all the cases of a broker to one process, so that no other has to start that broker."""

    def _split_scope(self, nodeid: str) -> str:
        return nodeid.split("/")[1]


class AgainstPlugin:
    """Installs the peers, gives pytest the claimed cases, and reports on them."""

    def __init__(
        self,
        config: pytest.Config,
        spec: Spec,
        manifest: Manifest,
        run_harness: Callable[[], RunHarness],
        is_main: bool,
    ) -> None:
        if config.getoption("report_html"):
            raise pytest.UsageError("--against has no HTML report; use --report-json")
        for argument in config.args:
            if not (config.invocation_params.dir / argument).is_dir():
                raise pytest.UsageError(f"with --against, select cases with -k, not by {argument}")
        self.config = config
        self.manifest = manifest
        self.is_main = is_main
        self.peers = {name: load_peer(name, spec) for name in config.getoption("against")}
        brokers = [each for each in BROKERS if each in (config.getoption("broker") or BROKERS)]
        self.cases = plan(SCENARIOS, list(self.peers), brokers)
        self.results: dict[str, Result] = {}
        self.servers_used: dict[str, dict[str, str]] = {}
        self._run_harness = run_harness
        path = config.getoption("report_json")
        self._json_path = path and is_main and writable(config.invocation_params.dir / path)

    def pytest_sessionstart(self) -> None:
        if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.showfspath = False  # Or else pytest prints each case's id as a file's path.
        for name, peer in self.peers.items() if self.is_main else ():
            try:
                install(peer)
            except InstallError as error:
                raise pytest.UsageError(f"cannot install the peer {name}. {error}") from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport:
        """The session is the only collector, and the folders on the command line play no part."""
        items: list[pytest.Item | pytest.Collector] = [
            PeerItem.from_parent(collector, case=case, run=lambda each: self._harness.run(each))
            for case in self.cases
            if not case.why_unsupported(self.manifest)
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> BrokerScheduling | None:
        return BrokerScheduling(config) if config.getoption("dist") == "load" else None

    @cached_property
    def _harness(self) -> PeerHarness:
        scale = self.config.getoption("timeout_scale")
        harness = PeerHarness(self._run_harness(), self.manifest, self.peers, scale)
        self.config.add_cleanup(harness.close)
        return harness

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        made = yield
        if call.when != "call":
            return made
        error = call.excinfo.value if call.excinfo else None
        if error is None:
            result = Result(Outcome.WORKS.value)
        elif isinstance(error, CaseFailure):
            result = Result(Outcome.BROKEN.value, error.problem, error.account)
        elif isinstance(error, AdapterWillNotStart | ServerError):
            account = printable_lines(str(error))
            result = Result(Outcome.ERROR.value, account.partition("\n")[0], account)
            item.session.shouldfail = "nothing can be checked without the adapters and the broker"
        else:
            account = printable_lines(made.longreprtext)
            result = Result(Outcome.ERROR.value, printable(repr(error)), account)
        made.longrepr = result.account
        # pytest-xdist carries a report's extra attributes to the main process.
        vars(made).update(against=asdict(result), servers=self._run_harness().versions)
        return made

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fields := getattr(report, "against", None):
            self.results[report.nodeid] = Result(**fields)
            self.servers_used.update(report.servers)

    def _report(self, exit_status: int) -> dict[str, Any]:
        return build_report(
            self.manifest, self.peers, self.servers_used, self.cases, self.results, exit_status
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._json_path:
            text = json.dumps(self._report(int(session.exitstatus)), indent=2)
            self._json_path.write_text(f"{text}\n", encoding="utf-8")

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, exitstatus: int
    ) -> None:
        if not self.is_main:
            return
        write = terminalreporter.write_line
        reported = self._report(exitstatus)["peers"]
        for peer, found in zip(self.peers.values(), reported, strict=True):
            title = (
                f"{self.manifest.name} {self.manifest.version} against {peer.name} {peer.version}"
            )
            terminalreporter.section(printable(title))
            for name, server in self.servers_used.items():
                write(printable(f"{name} {server['version']} ({server['origin']})"))
            for text in summary(self.manifest, peer, found["cases"]):
                write(text)
        write(f"\n{NO_VERDICT}")
