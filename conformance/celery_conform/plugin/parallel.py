"""Runs the cases in several processes, with pytest-xdist, unless that cannot work or help."""

import os

import pytest

from celery_conform.harness.planning import Case
from celery_conform.plugin.collection import CASE, CollectionPlugin
from celery_conform.plugin.scheduling import CaseScheduling
from celery_conform.plugin.selection import narrowed_by

# A case spends most of its time waiting for a timeout, a broker or an adapter.
PROCESSES_PER_CORE = 3
MOST_PROCESSES = 8
# A run with these options still has hundreds of cases.
STILL_LONG = ("--broker", "--maxfail")
ONE_PROCESS_OPTIONS = (
    *("redis_url", "amqp_url"),
    *("usepdb", "trace"),
    *("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test"),
)


def default_processes(config: pytest.Config) -> int:
    """0 for one process. Starting several takes longer than most narrowed runs do."""
    is_narrowed = any(not each.startswith(STILL_LONG) for each in narrowed_by(config))
    shows_output = config.getoption("capture") == "no"
    needs_one = any(config.getoption(name, None) for name in ONE_PROCESS_OPTIONS)
    if is_narrowed or shows_output or needs_one:
        return 0
    if config.getoption("against", None):  # One for each broker.
        return 0 if config.getoption("broker") else 2
    return min(PROCESSES_PER_CORE * (os.cpu_count() or 1), MOST_PROCESSES)


class ParallelPlugin:
    """Hands out the cases, unless `--dist` asks for another of pytest-xdist's schedulers."""

    def __init__(self, collection: CollectionPlugin) -> None:
        self.manifest = collection.manifest
        self._cases: dict[str, Case] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            case = item.stash.get(CASE, None)
            if case and not case.why_unsupported(self.manifest):
                self._cases[item.nodeid] = case

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> CaseScheduling | None:
        return CaseScheduling(config, self._cases) if config.getoption("dist") == "load" else None
