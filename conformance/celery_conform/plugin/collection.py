"""Turns the collected test functions into cases, one for each broker that they apply to."""

import pytest

from celery_conform.adapters.manifest import Manifest, matches_case
from celery_conform.bundled_files import CASES
from celery_conform.harness.planning import Case, CaseError, plan_case
from celery_conform.printable import printable
from celery_conform.spec.requirements import BROKERS, Spec

CASE = pytest.StashKey[Case]()


class CollectionPlugin:
    """Plans and orders the cases, and skips those that the manifest does not claim."""

    def __init__(self, config: pytest.Config, spec: Spec, manifest: Manifest) -> None:
        self.config = config
        self.spec = spec
        self.manifest = manifest
        self.brokers = [each for each in BROKERS if each in (config.getoption("broker") or BROKERS)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "harness" in metafunc.fixturenames:
            metafunc.parametrize("broker", BROKERS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        others = [item for item in items if "harness" not in getattr(item, "fixturenames", ())]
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
                exists = any(matches_case(entry, id) for id in case_ids)
                if not exists and entry.partition(".")[0] not in not_collected:
                    raise pytest.UsageError(
                        f"the manifest's known failure {printable(entry)} is not a case"
                    )
