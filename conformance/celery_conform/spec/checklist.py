"""Lists the requirements for some roles, features and brokers, as text, Markdown or JSON."""

import json
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product

from celery_conform.spec.requirements import (
    BROKERS,
    CORE,
    ROLES,
    SPEC_VERSION,
    VERSIONS,
    Requirement,
    Spec,
)

BROKER_NAMES = {"redis": "Redis", "rabbitmq": "RabbitMQ"}
_LINK = re.compile(r"\[([^]]+)\]\(([^)\s]+)\)")


@dataclass(frozen=True)
class Section:
    """The requirements behind one verdict, with the MUSTs first."""

    role: str
    feature: str
    broker: str
    requirements: list[Requirement]

    @property
    def counts(self) -> str:
        musts = sum(each.is_must for each in self.requirements)
        return f"{musts} MUST and {len(self.requirements) - musts} SHOULD"


def sections(
    spec: Spec, roles: Mapping[str, Collection[str]], brokers: Collection[str]
) -> list[Section]:
    """`roles` has each role's features, as a manifest does. A role always brings its core."""
    return [
        Section(role, feature, broker, sorted(required, key=lambda each: not each.is_must))
        for role, broker, feature in product(ROLES, BROKERS, spec.features)
        if role in roles and broker in brokers and feature in (CORE, *roles[role])
        if (required := spec.required(role, feature, broker))
    ]


def title(role: str, broker: str) -> str:
    return f"{role.replace('-', ' ').capitalize()} on {BROKER_NAMES[broker]}"


def link(requirement: Requirement, spec_url: str) -> str:
    """A Markdown link to the anchor that the site gives each requirement."""
    return f"[{requirement.id}]({spec_url}{requirement.chapter}#{requirement.id.lower()})"


def without_links(sentence: str) -> str:
    return _LINK.sub(r"\1", sentence)


def text(checklist: Sequence[Section]) -> str:
    lines = [f"Celery Wire spec {SPEC_VERSION}"]
    for section in checklist:
        lines += ["", f"{title(section.role, section.broker)}, {section.feature}: {section.counts}"]
        for each in section.requirements:
            lines += ["", f"[ ] {each.id} ({', '.join([each.chapter, *_notes(each)])})"]
            lines += [f"    {line}" for line in textwrap.wrap(without_links(each.sentence), 92)]
    return "\n".join(lines) + "\n"


def markdown(checklist: Sequence[Section], spec_url: str | None = None) -> str:
    """A task list. It has links only if `spec_url` says where the chapters are."""
    blocks = []
    for scope, own in groupby(checklist, lambda section: (section.role, section.broker)):
        blocks.append(f"# {title(*scope)}")
        for section in own:
            blocks += [
                f"## {section.feature}",
                f"{section.counts} in spec {SPEC_VERSION}.",
                "\n".join(_item(each, spec_url) for each in section.requirements),
            ]
    return "\n\n".join(blocks) + "\n"


def as_json(checklist: Sequence[Section]) -> str:
    requirements = [
        {
            "id": each.id,
            "role": section.role,
            "feature": section.feature,
            "broker": section.broker,
            "level": each.level,
            "text": without_links(each.sentence),
            "chapter": each.chapter,
            "version": each.version,
            "only_with": each.only_with,
            "why_unobservable": each.why_unobservable,
        }
        for section in checklist
        for each in section.requirements
    ]
    return json.dumps({"spec_version": SPEC_VERSION, "requirements": requirements}, indent=2) + "\n"


def _item(requirement: Requirement, spec_url: str | None) -> str:
    notes = _notes(requirement)
    if spec_url is None:
        id, sentence = requirement.id, without_links(requirement.sentence)
        notes.insert(0, requirement.chapter)
    else:
        id, sentence = link(requirement, spec_url), _with_links_from(requirement, spec_url)
    return f"- [ ] **{id}** {sentence}" + (f" *({', '.join(notes)})*" if notes else "")


def _with_links_from(requirement: Requirement, spec_url: str) -> str:
    def moved(found: re.Match[str]) -> str:
        words, target = found.groups()
        if "://" in target:
            return found[0]
        return f"[{words}]({spec_url}{requirement.chapter if target[0] == '#' else ''}{target})"

    return _LINK.sub(moved, requirement.sentence)


def _notes(requirement: Requirement) -> list[str]:
    notes = []
    if requirement.version != VERSIONS[0]:
        notes.append(f"{requirement.change} in {requirement.version}")
    if requirement.only_with:
        notes.append(f"only with {' or '.join(requirement.only_with)}")
    if requirement.why_unobservable:
        notes.append("the suite cannot check this")
    return notes
