"""Reads the requirements and the features out of the spec's Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from celery_conform.bundled_files import SPEC

ROLES = ("producer", "result-reader", "worker", "controller", "monitor")
BROKERS = ("redis", "rabbitmq")
CORE = "core"
VERSIONS = ("1.0", "1.1")
SPEC_VERSION = VERSIONS[-1]

_FENCED_CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_ITEM = re.compile(r"^- \*\*([A-Z]+-\d+)\*\*(.*(?:\n  .*)*)", re.MULTILINE)
_SCOPE = re.compile(
    r"\(([\w-]+), ([\w-]+)(?:, (\w+))?(?:, (new|raised|corrected) in ([\d.]+))?\): (.+)"
)
_LEVEL = re.compile(r"\b(?:MUST|SHOULD)(?: NOT)?\b")
_FEATURE_ROW = re.compile(r"^\| *`([a-z0-9-]+)` *\|", re.MULTILINE)
_SECOND_FEATURE_ROW = re.compile(r"^\| ([A-Z]+-\d+(?:, [A-Z]+-\d+)*) \| (`.+`) \|$", re.MULTILINE)


class SpecError(Exception):
    """The spec's text does not follow the format of a requirement."""


@dataclass(frozen=True)
class Requirement:
    """One numbered requirement. `broker` is None if it applies to both brokers.

    `version` is the version of the spec that gave it its present meaning, and `change` says how:
    `new`, `raised` or `corrected`. `chapter` is the name of the file that defines it.
    If `only_with` names features, it applies only to a role that also claims one of them.
    """

    id: str
    role: str
    feature: str
    broker: str | None
    level: str
    sentence: str
    why_unobservable: str | None
    version: str = VERSIONS[0]
    change: str = "new"
    chapter: str = ""
    only_with: tuple[str, ...] = ()

    @property
    def is_must(self) -> bool:
        return self.level.startswith("MUST")

    def applies_to(self, broker: str) -> bool:
        return self.broker in (None, broker)


@dataclass(frozen=True)
class Spec:
    """The spec's requirements by id, and its features in the order of chapter 1."""

    requirements: dict[str, Requirement]
    features: tuple[str, ...]

    def required(self, role: str, feature: str, broker: str) -> list[Requirement]:
        return [
            each
            for each in self.requirements.values()
            if (each.role, each.feature) == (role, feature) and each.applies_to(broker)
        ]


def parse_requirements(markdown: str) -> Iterator[Requirement]:
    for id, text in _ITEM.findall(_FENCED_CODE.sub("", markdown)):
        scope = _SCOPE.fullmatch(" ".join(text.split()))
        if scope is None:
            raise SpecError(f"{id} does not start with '(role, feature[, broker][, marker]): '")
        role, feature, broker, change, version, rest = scope.groups()
        if role not in ROLES:
            raise SpecError(f"{id} names the unknown role {role!r}")
        if broker not in (None, *BROKERS):
            raise SpecError(f"{id} names the unknown broker {broker!r}")
        if version not in (None, *VERSIONS):
            raise SpecError(f"{id} names the unknown version {version!r}")
        sentence, _, reason = rest.partition(" *Not observable:* ")
        levels = set(_LEVEL.findall(sentence))
        if len(levels) != 1:
            raise SpecError(f"{id} needs exactly one level, and has {sorted(levels)}")
        found = Requirement(id, role, feature, broker, levels.pop(), sentence, reason or None)
        yield replace(found, version=version, change=change) if version else found


def load_spec(folder: Path = SPEC) -> Spec:
    terms = (folder / "01-terms.md").read_text(encoding="utf-8-sig")
    names = dict.fromkeys([CORE, *_FEATURE_ROW.findall(terms)])
    features = tuple(name for name in names if name not in ROLES + BROKERS)
    requirements: dict[str, Requirement] = {}
    for chapter in sorted(folder.glob("*.md")):
        for requirement in parse_requirements(chapter.read_text(encoding="utf-8-sig")):
            if requirement.id in requirements:
                raise SpecError(f"{requirement.id} is defined twice")
            if requirement.feature not in features:
                raise SpecError(
                    f"{requirement.id} names the unknown feature {requirement.feature!r}"
                )
            requirements[requirement.id] = replace(requirement, chapter=chapter.name)
    for ids, choices in _SECOND_FEATURE_ROW.findall(terms):
        only_with = tuple(re.findall(r"`(.+?)`", choices))
        for id in ids.split(", "):
            if id not in requirements or not set(only_with) <= set(features):
                raise SpecError(f"the row for {id} names an unknown requirement or feature")
            requirements[id] = replace(requirements[id], only_with=only_with)
    return Spec(requirements, features)
