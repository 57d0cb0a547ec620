"""The rules that give each case an outcome, and each role, feature and broker a verdict."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product

from celery_conform.spec.requirements import BROKERS, CORE, ROLES, Requirement, Spec


class Outcome(StrEnum):
    """How one case ended on one broker."""

    PASS = "pass"
    FAIL = "fail"
    WARNING = "warning"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known failure"
    HARNESS_ERROR = "harness error"


@dataclass(frozen=True)
class Result:
    """The record of one case. It holds only plain values, so that pytest-xdist can serialise it."""

    case: str
    broker: str
    role: str
    feature: str
    requirements: list[str]
    outcome: str
    reason: str | None = None
    account: str | None = None


@dataclass(frozen=True)
class Cell:
    """The verdict for a role and feature on a broker. It conforms only if the role's core does."""

    role: str
    feature: str
    broker: str
    verdict: str
    passed: int
    ran: int
    conforms: bool

    def __str__(self) -> str:
        return f"{self.verdict} {self.passed}/{self.ran}" if self.ran else self.verdict


def decide(error: BaseException | None, *, is_must: bool, known_to_fail: bool) -> Outcome:
    """Only a failed assertion counts against the implementation."""
    if error is None:
        return Outcome.FAIL if known_to_fail else Outcome.PASS
    if not isinstance(error, AssertionError):
        return Outcome.HARNESS_ERROR
    if not is_must:
        return Outcome.WARNING
    return Outcome.KNOWN_FAILURE if known_to_fail else Outcome.FAIL


def unchecked(requirements: Iterable[Requirement], checked: Collection[str]) -> list[str]:
    """The MUSTs that have neither a case nor a reason why no case can see them."""
    return [
        each.id
        for each in requirements
        if each.is_must and not each.why_unobservable and each.id not in checked
    ]


def verdict(results: Sequence[Result], requirements: Iterable[Requirement]) -> str:
    """One cell of the grid, from the results and requirements of a role, feature and broker."""
    outcomes = {result.outcome for result in results}
    for worst in (Outcome.FAIL, Outcome.HARNESS_ERROR, Outcome.KNOWN_FAILURE):
        if worst in outcomes:
            return worst.value
    if outcomes == {Outcome.UNSUPPORTED}:
        return Outcome.UNSUPPORTED.value
    if unchecked(requirements, {name for result in results for name in result.requirements}):
        return "incomplete"
    return (Outcome.WARNING if Outcome.WARNING in outcomes else Outcome.PASS).value


def cells(spec: Spec, results: Sequence[Result]) -> list[Cell]:
    """The cells that have at least one case, in the order of the grid."""
    found: dict[tuple[str, str, str], Cell] = {}
    for role, feature, broker in product(ROLES, spec.features, BROKERS):
        key = role, feature, broker
        own = [each for each in results if (each.role, each.feature, each.broker) == key]
        if not own:
            continue
        word = verdict(own, _required(spec, *key))
        ran = [each.outcome for each in own if each.outcome != Outcome.UNSUPPORTED]
        core = found.get((role, CORE, broker))
        # A role's core can be empty, as the result reader's is.
        has_core = core.conforms if core else not unchecked(_required(spec, role, CORE, broker), ())
        conforms = (feature == CORE or has_core) and word in (Outcome.PASS, Outcome.WARNING)
        found[key] = Cell(*key, word, ran.count(Outcome.PASS), len(ran), conforms)
    return list(found.values())


def _required(spec: Spec, role: str, feature: str, broker: str) -> list[Requirement]:
    return [
        each
        for each in spec.requirements.values()
        if (each.role, each.feature) == (role, feature) and each.applies_to(broker)
    ]
