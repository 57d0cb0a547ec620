"""Decides from a case's marker which requirements it checks on each broker."""

from collections.abc import Sequence
from dataclasses import dataclass

from celery_conform.adapters.manifest import Manifest
from celery_conform.spec.requirements import Requirement, Spec

# In `needs`: the case only has to see an outcome, so either result backend will do.
ANY_RESULTS = "results"
RESULT_FEATURES = ("redis-results", "rpc-results")


class CaseError(Exception):
    """A case names requirements or features that the spec does not have, or that do not fit."""


@dataclass(frozen=True)
class Case:
    """One case on one broker. Its requirements share a role, a feature and a strength."""

    id: str
    broker: str
    requirements: tuple[Requirement, ...]
    needs: tuple[str, ...] = ()

    @property
    def role(self) -> str:
        return self.requirements[0].role

    @property
    def feature(self) -> str:
        return self.requirements[0].feature

    @property
    def is_must(self) -> bool:
        return self.requirements[0].is_must

    def why_unsupported(self, manifest: Manifest) -> str | None:
        if self.broker not in manifest.brokers:
            return f"the broker {self.broker} is not claimed"
        for feature in (self.feature, *self.needs):
            choices = RESULT_FEATURES if feature == ANY_RESULTS else (feature,)
            if not any(manifest.claims(self.role, each) for each in choices):
                return f"{self.role} {' or '.join(choices)} is not claimed"
        return None


def plan_case(
    spec: Spec, id: str, broker: str, requirement_ids: Sequence[str], needs: Sequence[str] = ()
) -> Case | None:
    """The case as it runs on this broker, or None if none of its requirements applies there."""
    unknown = [name for name in requirement_ids if name not in spec.requirements]
    unknown += [feature for feature in needs if feature not in (*spec.features, ANY_RESULTS)]
    if unknown:
        raise CaseError(f"{id} names {', '.join(unknown)}, which the spec does not have")
    named = [spec.requirements[name] for name in requirement_ids]
    if len({(each.role, each.feature, each.is_must) for each in named}) != 1:
        raise CaseError(f"{id} needs requirements of one role, one feature and one strength")
    applicable = tuple(each for each in named if each.applies_to(broker))
    return Case(id, broker, applicable, tuple(needs)) if applicable else None
