"""A pytest process that collects the cases once, keeps its brokers, and runs a case on request."""

import multiprocessing
import os
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from io import StringIO
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypeVar

import pytest
from _pytest.runner import runtestprotocol
from msgspec import structs

from celery_conform.bundled_files import CASES
from celery_conform.harness.run import RunHarness
from celery_conform.plugin.collection import CASE
from celery_conform.servers import ServerError

from .catalog import ROOT, Cases

T = TypeVar("T")


class SessionError(Exception):
    """The pytest process has ended, or has no broker."""


@dataclass(frozen=True)
class Setup:
    """The folder from which adapters import the reference, and the scale of the timeouts."""

    folder: Path
    timeout_scale: float


@dataclass(frozen=True)
class CaseResult:
    """`failed` is a failed assertion. Any other exception, or a skip, is an `error`."""

    kind: Literal["passed", "failed", "error"]
    text: str = ""


class Session:
    """Runs one case at a time on one broker."""

    def __init__(self, broker: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(broker, theirs))
        self._process.start()
        theirs.close()
        self.cases: Cases = self._receive(dict)

    def run(self, case: str, setup: Setup) -> CaseResult:
        self._pipe.send((case, setup))
        return self._receive(CaseResult)

    def _receive(self, kind: type[T]) -> T:
        try:
            answer = self._pipe.recv()
        except EOFError:
            answer = "It was killed."
        if not isinstance(answer, kind):
            raise SessionError(f"No more cases can be run:\n{answer}")
        return answer

    def close(self) -> None:
        self._pipe.close()
        self._process.join()


def _serve(broker: str, pipe: Connection) -> None:
    os.chdir(ROOT)
    arguments = [str(CASES), "--impl=reference", f"--broker={broker}", "--brokers-from=local"]
    arguments += ["-q", "-n0", "-p", "no:cacheprovider"]
    with redirect_stdout(StringIO()) as output:
        pytest.main(arguments, plugins=[_RunOnRequest(pipe)])
    with suppress(BrokenPipeError):
        pipe.send(output.getvalue())


class _RunOnRequest:
    """Takes the place of pytest's loop over the cases."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._raised: list[BaseException] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:  # A file of cases could not be collected.
            return True
        items = {item.stash[CASE].id: item for item in session.items}
        self._pipe.send(
            {id: [each.id for each in item.stash[CASE].requirements] for id, item in items.items()}
        )
        plugin = session.config.pluginmanager.get_plugin("conformance-harness")
        assert plugin
        current = None
        with suppress(EOFError, BrokenPipeError):
            while True:
                case, setup = self._pipe.recv()
                if setup != current:
                    _change_setup(plugin.run_harness, current := setup)
                result = self._run(items[case])
                # Without its broker, a session can judge no mutant.
                has_no_broker = any(isinstance(error, ServerError) for error in self._raised)
                self._pipe.send(result.text if has_no_broker else result)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            self._raised.append(call.excinfo.value)

    def _run(self, item: pytest.Item) -> CaseResult:
        self._raised.clear()
        reports = runtestprotocol(item, log=False)
        if not self._raised:
            return CaseResult("passed")
        text = "\n".join(report.longreprtext for report in reports).strip()
        is_assertion = all(isinstance(error, AssertionError) for error in self._raised)
        return CaseResult("failed" if is_assertion else "error", text)


def _change_setup(harness: RunHarness, setup: Setup) -> None:
    harness.close_idle()
    harness.failed_starts.clear()
    # Preloaded modules would be those of one folder, and hide the fault in every other.
    harness.manifest = structs.replace(harness.manifest, preload=())
    harness.timeout_scale = setup.timeout_scale
    os.environ["PYTHONPATH"] = str(setup.folder)  # Adapters inherit it.
