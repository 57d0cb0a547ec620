"""Turns the collected test functions into cases, one for each broker that they apply to."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from celery_conform.adapters.manifest import Manifest, matches_case
from celery_conform.bundled_files import CASES
from celery_conform.harness.planning import Case, CaseError, plan_case
from celery_conform.printable import printable
from celery_conform.spec.requirements import BROKERS, Spec

CASE = pytest.StashKey[Case]()


class CollectionPlugin:
    """Plans and orders the cases, and skips those that the manifest does not claim.

    A verdict depends on the cases that did not run too. So `all_cases` has every case of the
    suite, however the selection was narrowed.
    """

    def __init__(self, config: pytest.Config, spec: Spec, manifest: Manifest) -> None:
        self.config = config
        self.spec = spec
        self.manifest = manifest
        self.brokers = [each for each in BROKERS if each in (config.getoption("broker") or BROKERS)]
        self.all_cases: list[Case] = []
        self.selected: list[Case] = []
        self._functions: list[pytest.Function] = []
        self._files: set[Path] = set()
        self._folder: pytest.Collector | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self.config.pluginmanager.has_plugin("dsession"):
            # pytest-xdist's main process gives the verdicts, and would otherwise collect nothing.
            session.perform_collect()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if collector.path.resolve() == CASES.resolve():
            self._folder = collector

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "harness" in metafunc.fixturenames:
            metafunc.parametrize("broker", BROKERS)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        """Sees each function before a node id or --lf can leave it out."""
        made = yield
        self._files.add(collector.path.resolve())
        functions = [
            item
            for item in (made if isinstance(made, list) else [])
            if "harness" in getattr(item, "fixturenames", ())
        ]
        marks = getattr(obj, "pytestmark", None)
        if not functions and isinstance(marks, list) and any(m.name == "checks" for m in marks):
            raise pytest.Collector.CollectError(
                f"{name} cannot run as a case: it has to use the fixture `harness`, "
                "and its name has to match pytest's setting python_functions"
            )
        self._functions += functions
        return made

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        if session.testsfailed:
            # Even with --continue-on-collection-errors, since the missing cases are unknown.
            raise session.Interrupted("some cases could not be collected")
        try:
            self._collect_the_other_files(session)
            planned: dict[pytest.Item, Case | None] = {
                item: self._plan(item) for item in self._functions
            }
        except (CaseError, pytest.Collector.CollectError, pytest.skip.Exception) as error:
            raise pytest.UsageError(str(error)) from error
        self.all_cases = list(dict.fromkeys(filter(None, planned.values())))
        self._refuse_stale_known_failures()
        cases = {item: case for item in items if (case := planned.get(item))}
        for item, case in cases.items():
            item.stash[CASE] = case
            if reason := case.why_unsupported(self.manifest):
                item.add_marker(pytest.mark.skip(reason=reason))
        # One broker at a time, so that neighbouring cases can share an adapter.
        items[:] = [item for item in items if item not in planned] + [
            item for broker in self.brokers for item, case in cases.items() if case.broker == broker
        ]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = [item.stash[CASE] for item in session.items if CASE in item.stash]

    def _collect_the_other_files(self, session: pytest.Session) -> None:
        if self._folder is None:
            self._folder = pytest.Package.from_parent(session, path=CASES)
            # This also loads the fixtures of the folder's conftest.py.
            self.config.hook.pytest_make_collect_report(collector=self._folder)
        for path in sorted(CASES.glob("test_*.py")):
            if path.resolve() not in self._files:
                pytest.Module.from_parent(self._folder, path=path).collect()

    def _plan(self, item: pytest.Function) -> Case | None:
        broker, _, variant = item.callspec.id.partition("-")
        id = f"{item.path.stem.removeprefix('test_')}.{item.originalname.removeprefix('test_')}"
        id += f"[{variant}]" if variant else ""
        marker = item.get_closest_marker("checks")
        if marker is None:
            raise CaseError(f"{id} names no requirement")
        if marker.kwargs.get("only") not in (None, *BROKERS):
            raise CaseError(f"{id} is only for the unknown broker {marker.kwargs['only']!r}")
        case = plan_case(self.spec, id, broker, marker.args, marker.kwargs.get("needs", ()))
        return case if marker.kwargs.get("only") in (None, broker) else None

    def _refuse_stale_known_failures(self) -> None:
        for known in self.manifest.known_failures:
            for entry in known.cases:
                if not any(matches_case(entry, case.id) for case in self.all_cases):
                    raise pytest.UsageError(
                        f"the manifest's known failure {printable(entry)} is not a case"
                    )
