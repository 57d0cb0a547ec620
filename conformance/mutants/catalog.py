"""Loads the mutants from faults/, and applies one to a copy of the reference."""

import compileall
import os
import shutil
from importlib.util import cache_from_source
from pathlib import Path

import msgspec

from celery_conform.servers import Broker
from celery_conform.spec.requirements import Requirement, load_spec

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "reference" / "celery_wire"
FAULTS = Path(__file__).parent / "faults"
REQUIREMENTS = load_spec().requirements

# For each role, a case that shows that the mutant still works apart from its one fault.
UNRELATED = {
    "producer": "producer.names_the_task_in_a_message_on_the_default_queue",
    "result-reader": "reader.reads_any_form_of_id",
    "worker": "worker.runs_a_message_with_null_headers",
    "controller": "controller.sends_a_command[ping]",
    "monitor": "monitor.hands_on_the_events_of_every_sender",
}

# The ids of the requirements that each case checks, by the case's id, on one broker.
Cases = dict[str, list[str]]


class StaleMutant(Exception):
    """The reference no longer has the text that a mutant replaces, or the suite its case."""


class Mutant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One text replacement in the reference, and the requirement that it breaks."""

    requirement: str
    file: str
    old: str
    new: str
    case: str | None = None
    unrelated: str | None = None
    only: Broker | None = None

    @property
    def broken(self) -> Requirement:
        return REQUIREMENTS[self.requirement]

    @property
    def broker(self) -> str:
        return self.only or self.broken.broker or "redis"

    def own_cases(self, cases: Cases) -> list[str]:
        """The cases of its requirement, starting with the one that it names."""
        own = [id for id, checked in cases.items() if self.requirement in checked]
        named = [id for id in own if self.case is None or _is_named(id, self.case)]
        if not named:
            raise StaleMutant(
                f"no case {self.case or 'at all'} checks {self.requirement} on {self.broker}"
            )
        return named + [id for id in own if id not in named]

    def unrelated_case(self, cases: Cases) -> str:
        name = self.unrelated or UNRELATED[self.broken.role]
        for id, checked in cases.items():
            is_same_role = REQUIREMENTS[checked[0]].role == self.broken.role
            if _is_named(id, name) and is_same_role and self.requirement not in checked:
                return id
        raise StaleMutant(f"{name} is not a case of the same role and another requirement")

    def source(self, package: Path = REFERENCE) -> str:
        original = (package / self.file).read_text(encoding="utf-8")
        if (count := original.count(self.old)) != 1:
            raise StaleMutant(f"{self.file} has {self.old!r} {count} times, not once")
        return original.replace(self.old, self.new)


def _is_named(case_id: str, name: str) -> bool:
    """A name with no brackets stands for every variant."""
    return name in (case_id, case_id.partition("[")[0])


def load_mutants() -> dict[str, Mutant]:
    # As one document, so that a name used in two files is an error.
    text = "\n".join(path.read_text(encoding="utf-8-sig") for path in sorted(FAULTS.glob("*.toml")))
    return msgspec.toml.decode(text, type=dict[str, Mutant])


def copy_reference(folder: Path) -> None:
    """Compiles the copy too, so that no adapter has to."""
    compileall.compile_dir(shutil.copytree(REFERENCE, folder / REFERENCE.name), quiet=1)


def copy_with_fault(unchanged: Path, folder: Path, mutant: Mutant) -> None:
    """Links to the files of a copy that `copy_reference` made, except the one with the fault."""
    source = mutant.source(unchanged / REFERENCE.name)
    shutil.copytree(unchanged, folder, copy_function=os.link, dirs_exist_ok=True)
    path = folder / REFERENCE.name / mutant.file
    path.unlink()
    Path(cache_from_source(str(path))).unlink(missing_ok=True)
    path.write_text(source, encoding="utf-8")
