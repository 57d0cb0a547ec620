"""Selects cases by requirement id or case id, and says what has narrowed a run."""

import difflib
import re
import shlex
from pathlib import Path

import pytest

from celery_conform.adapters.manifest import matches_case
from celery_conform.bundled_files import CASES
from celery_conform.harness.planning import Case
from celery_conform.plugin.collection import CASE, CollectionPlugin
from celery_conform.printable import hide_secrets, printable

REQUIREMENT_ID = re.compile(r"[A-Za-z]+-\d+")
CASE_ID = re.compile(r"\w+\.(?!py\b)\w+(\[.*\])?")
# The options that can leave cases out, by the names under which pytest stores them.
NARROWING_OPTIONS = {
    "broker": "--broker",
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--lf",
    "stepwise": "--stepwise",
    "maxfail": "--maxfail",
}


def is_id(argument: str) -> bool:
    looks_like_one = REQUIREMENT_ID.fullmatch(argument) or CASE_ID.fullmatch(argument)
    return bool(looks_like_one) and not Path(argument).exists()


def selects(id: str, case: Case) -> bool:
    return matches_case(id, case.id) or any(each.id == id.upper() for each in case.requirements)


def narrowing_arguments(config: pytest.Config) -> list[str]:
    """The ids, and the paths that do not hold the whole suite."""
    return [
        argument
        for argument in config.getoption("file_or_dir") or ()
        if not CASES.resolve().is_relative_to(Path(argument).resolve())
    ]


def narrowed_by(config: pytest.Config) -> list[str]:
    found = [shlex.quote(argument) for argument in narrowing_arguments(config)]
    for name, option in NARROWING_OPTIONS.items():
        value = config.getoption(name, None) or []
        for each in value if isinstance(value, list) else [value]:
            found.append(option if each is True else f"{option} {shlex.quote(str(each))}")
    return [hide_secrets(each) for each in found]


class SelectionPlugin:
    """Takes ids out of pytest's arguments, and keeps only the cases that they name."""

    def __init__(self, config: pytest.Config, collection: CollectionPlugin) -> None:
        self.config = config
        self.collection = collection
        self.ids = [argument for argument in config.args if is_id(argument)]
        config.args = [each for each in config.args if each not in self.ids] or [str(CASES)]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Runs after the cases are planned, and before pytest applies -k."""
        for id in self.ids:
            if not any(selects(id, case) for case in self.collection.all_cases):
                raise pytest.UsageError(printable(self._why_nothing_matches(id)))
        words = re.findall(r"[^\s()]+", self.config.getoption("keyword"))
        kept: list[pytest.Item] = []
        dropped: list[pytest.Item] = []
        for item in items:
            case = item.stash.get(CASE, None)
            # Only the ids that -k names become keywords, or else `-k task` would match TASK-001.
            item.extra_keyword_matches.update(w for w in words if case and selects(w, case))
            is_named = case and any(selects(id, case) for id in self.ids)
            (kept if is_named or not self.ids else dropped).append(item)
        if dropped:
            self.config.hook.pytest_deselected(items=dropped)
            items[:] = kept

    def _why_nothing_matches(self, id: str) -> str:
        requirements = self.collection.spec.requirements
        if requirement := requirements.get(id.upper()):
            why = requirement.why_unobservable
            return f"no case checks {requirement.id}" + (f". Not observable: {why}" if why else "")
        if REQUIREMENT_ID.fullmatch(id):
            return f"the spec has no requirement {id}"
        similar = difflib.get_close_matches(id, {case.id for case in self.collection.all_cases}, 1)
        return f"there is no case or file {id}" + "".join(f"; did you mean {s}?" for s in similar)
