"""The rules that give each case an outcome, and each role, feature and broker a verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import product

from celery_conform.adapters.manifest import Manifest
from celery_conform.harness.planning import Case
from celery_conform.spec.requirements import (
    BROKERS,
    CORE,
    ROLES,
    SPEC_VERSION,
    VERSIONS,
    Requirement,
    Spec,
)

INCOMPLETE = "incomplete"


class Outcome(StrEnum):
    """How one case ended on one broker."""

    PASS = "pass"
    FAIL = "fail"
    WARNING = "warning"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known failure"
    HARNESS_ERROR = "harness error"


FAILURES = (Outcome.FAIL, Outcome.HARNESS_ERROR, Outcome.KNOWN_FAILURE)
CONFORMING = (Outcome.WARNING, Outcome.PASS)
WORST_FIRST = (*FAILURES, Outcome.UNSUPPORTED, *CONFORMING)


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
    """The verdict for a role and feature on a broker. schemas/suite/report.json has each field.

    The defaults are for a report of spec 1.0, which has only the fields up to `conforms`.
    """

    role: str
    feature: str
    broker: str
    verdict: str
    passed: int
    ran: int
    conforms: bool
    spec_version: str = VERSIONS[0]
    conforms_to: str | None = None
    applicable: int | None = None
    unchecked: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        notes = []
        if self.applicable and self.ran < self.applicable:
            notes.append(f"{self.ran} of {self.applicable} run")
        elif self.unchecked:
            notes.append(f"{len(self.unchecked)} MUST unchecked")
        if self.verdict in CONFORMING and not self.conforms:
            notes.append("core not met")
        if self.conforms_to and not self.conforms:
            notes.append(f"meets {self.conforms_to}")
        counted = self.ran and self.verdict != INCOMPLETE
        text = f"{self.verdict} {self.passed}/{self.ran}" if counted else self.verdict
        return f"{text} ({', '.join(notes)})" if notes else text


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


def worst_of_each(results: Iterable[Result]) -> list[Result]:
    """One result for each case and broker. A second can come from a teardown or a repeated run."""
    worst: dict[tuple[str, str], Result] = {}
    for result in sorted(results, key=lambda each: WORST_FIRST.index(Outcome(each.outcome))):
        worst.setdefault((result.case, result.broker), result)
    return sorted(worst.values(), key=lambda each: (each.case, each.broker))


@dataclass(frozen=True)
class _Evidence:
    """A cell's requirements, and the outcome of each case that applies. None means "not run"."""

    requirements: list[Requirement]
    outcomes: dict[Case, str | None]

    @property
    def ran(self) -> list[str]:
        return [each for each in self.outcomes.values() if each is not None]

    @property
    def unchecked(self) -> list[str]:
        ran = [case for case, outcome in self.outcomes.items() if outcome is not None]
        return unchecked(self.requirements, {each.id for case in ran for each in case.requirements})

    @property
    def verdict(self) -> str:
        for worst in FAILURES:
            if worst in self.ran:
                return worst.value
        if len(self.ran) < len(self.outcomes) or self.unchecked:
            return INCOMPLETE
        return (Outcome.WARNING if Outcome.WARNING in self.ran else Outcome.PASS).value

    def as_of(self, version: str) -> "_Evidence":
        """Leaves out what later versions added or raised. A correction binds earlier ones too."""
        earlier = VERSIONS[: VERSIONS.index(version) + 1]

        def binds(requirement: Requirement) -> bool:
            return requirement.version in earlier or requirement.change == "corrected"

        outcomes = {
            case: outcome
            for case, outcome in self.outcomes.items()
            if any(map(binds, case.requirements))
        }
        return _Evidence(list(filter(binds, self.requirements)), outcomes)


def cells(
    spec: Spec, manifest: Manifest, cases: Sequence[Case], results: Iterable[Result]
) -> list[Cell]:
    """The grid. `cases` are all that the suite has, whichever of them were selected."""
    outcomes = {
        (each.case, each.broker): each.outcome
        for each in worst_of_each(results)
        if each.outcome != Outcome.UNSUPPORTED
    }
    applicable: dict[tuple[str, str, str], list[Case]] = defaultdict(list)
    for case in cases:
        if not case.why_unsupported(manifest):
            applicable[case.role, case.feature, case.broker].append(case)

    def evidence(role: str, feature: str, broker: str) -> _Evidence:
        requirements = [
            each
            for each in spec.required(role, feature, broker)
            if any(manifest.claims(role, second) for second in each.only_with or [CORE])
        ]
        own = applicable[role, feature, broker]
        return _Evidence(requirements, {case: outcomes.get((case.id, broker)) for case in own})

    grid = []
    for role, feature, broker in product(ROLES, spec.features, BROKERS):
        if not spec.required(role, feature, broker):
            continue
        if broker in manifest.brokers and manifest.claims(role, feature):
            own, core = evidence(role, feature, broker), evidence(role, CORE, broker)
            grid.append(_judge(role, feature, broker, own, core))
        else:
            word = Outcome.UNSUPPORTED.value
            grid.append(Cell(role, feature, broker, word, 0, 0, False, SPEC_VERSION, applicable=0))
    return grid


def _judge(role: str, feature: str, broker: str, own: _Evidence, core: _Evidence) -> Cell:
    # A role's core can be empty, as the result reader's is. The cell itself needs a case that ran.
    met = [
        version
        for version in VERSIONS
        if own.as_of(version).ran
        and all(each.as_of(version).verdict in CONFORMING for each in (own, core))
    ]
    return Cell(
        role,
        feature,
        broker,
        verdict=own.verdict if own.ran else INCOMPLETE,
        passed=own.ran.count(Outcome.PASS),
        ran=len(own.ran),
        conforms=SPEC_VERSION in met,
        spec_version=SPEC_VERSION,
        conforms_to=met[-1] if met else None,
        applicable=len(own.outcomes),
        unchecked=own.unchecked,
    )
