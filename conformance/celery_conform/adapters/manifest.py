"""Reads the TOML file in which an implementation says how to start it and what it claims."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from celery_conform.bundled_files import ADAPTERS
from celery_conform.spec.requirements import BROKERS, CORE, ROLES, Spec

Text = Annotated[str, msgspec.Meta(min_length=1)]
Texts = Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]


class ManifestError(Exception):
    """The manifest cannot be read, or says something that the suite does not know."""


class KnownFailure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Cases that the implementation is expected to fail, and the reason."""

    cases: Texts
    reason: Text
    brokers: Texts = BROKERS


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a manifest.toml. docs/adapters.md describes each key."""

    name: Text
    version: Text
    brokers: Texts
    roles: dict[str, tuple[str, ...]]
    command: tuple[Text, ...] = ()
    image: Text | None = None
    install: tuple[Text, ...] = ()
    known_failures: tuple[KnownFailure, ...] = ()
    directory: str = "."
    preload: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if not (self.command or self.image):
            raise ValueError("it needs a `command` or an `image`")
        if self.preload and (self.image or not "".join(self.command[1:2]).endswith(".py")):
            raise ValueError(
                "`preload` needs a `command` of a Python and a .py file, and no `image`"
            )

    def claims(self, role: str, feature: str) -> bool:
        return role in self.roles and feature in (CORE, *self.roles[role])

    def why_known_to_fail(self, case_id: str, broker: str) -> str | None:
        for known in self.known_failures:
            if broker in known.brokers and any(
                matches_case(entry, case_id) for entry in known.cases
            ):
                return known.reason
        return None

    def command_for(self, role: str) -> list[str]:
        return [*expand(self.command), role]


def expand(command: Iterable[str]) -> list[str]:
    return [sys.executable if word == "{python}" else word for word in command]


def matches_case(entry: str, case_id: str) -> bool:
    """Whether a known failure's entry matches the case. With no brackets it matches any variant."""
    return entry in (case_id, case_id.partition("[")[0])


def load_manifest(name_or_path: str, spec: Spec) -> Manifest:
    path = _find(name_or_path)
    try:
        manifest = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Manifest)
        if not manifest.roles:
            raise ValueError("it claims no role: add one to `[roles]`, such as `producer = []`")
        _refuse_unknown("role", manifest.roles, ROLES)
        _refuse_unknown("broker", manifest.brokers, BROKERS)
        for role, claimed in manifest.roles.items():
            _refuse_unknown("feature", claimed, spec.features)
            _refuse_impossible_claims(spec, role, claimed)
        for known in manifest.known_failures:
            _refuse_unknown("broker", known.brokers, BROKERS)
        directory = (path.parent / manifest.directory).resolve()
        if not directory.is_dir():
            raise ValueError(f"its `directory`, {directory}, is not a folder")
    except UnicodeDecodeError as error:
        raise ManifestError(f"{path}: it is not UTF-8, as TOML has to be ({error})") from error
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ManifestError(f"{path}: {error}") from error
    return msgspec.structs.replace(manifest, directory=str(directory))


def _find(name_or_path: str) -> Path:
    bundled = {path.parent.name: path for path in ADAPTERS.glob("*/manifest.toml")}
    path = bundled.get(name_or_path, Path(name_or_path))
    if path.is_dir():
        path /= "manifest.toml"
    if not path.is_file():
        raise ManifestError(
            f"there is no manifest at {path}; the bundled ones are {', '.join(sorted(bundled))}"
        )
    return path


def _refuse_unknown(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")


def _refuse_impossible_claims(spec: Spec, role: str, claimed: Collection[str]) -> None:
    """No case could check such a claim, so it would seem to hold."""
    pairs = {(each.role, each.feature) for each in spec.requirements.values()}
    possible = [name for name in spec.features if name != CORE and (role, name) in pairs]
    for feature in claimed:
        if feature not in (CORE, *possible):
            owners = " or a ".join(each for each in ROLES if (each, feature) in pairs)
            raise ValueError(
                f"a {role} cannot claim {feature!r}, which is a feature of a {owners}. "
                f"A {role} can claim {', '.join(possible) or 'only core'}"
            )
    if role == "result-reader" and not {"redis-results", "rpc-results"} & set(claimed):
        raise ValueError("a result-reader has to claim redis-results, rpc-results or both")
