"""Loads the mutants from faults/, and applies one to a copy of the reference."""

import shutil
from pathlib import Path

import msgspec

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


class StaleMutant(Exception):
    """The reference no longer has the text that a mutant replaces."""


class Mutant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One text replacement in the reference, the requirement it breaks and the case to catch it."""

    requirement: str
    case: str
    file: str
    old: str
    new: str
    unrelated: str | None = None

    @property
    def broken(self) -> Requirement:
        return REQUIREMENTS[self.requirement]

    @property
    def broker(self) -> str:
        return self.broken.broker or "redis"

    @property
    def unrelated_case(self) -> str:
        return self.unrelated or UNRELATED[self.broken.role]

    def source(self) -> str:
        original = (REFERENCE / self.file).read_text(encoding="utf-8")
        if (count := original.count(self.old)) != 1:
            raise StaleMutant(f"{self.file} has {self.old!r} {count} times, not once")
        return original.replace(self.old, self.new)


def load_mutants() -> dict[str, Mutant]:
    # As one document, so that a name used in two files is an error.
    text = "\n".join(path.read_text(encoding="utf-8-sig") for path in sorted(FAULTS.glob("*.toml")))
    return msgspec.toml.decode(text, type=dict[str, Mutant])


def copy_reference(folder: Path, mutant: Mutant | None) -> None:
    package = shutil.copytree(REFERENCE, folder / REFERENCE.name)
    if mutant:
        (package / mutant.file).write_text(mutant.source(), encoding="utf-8")
