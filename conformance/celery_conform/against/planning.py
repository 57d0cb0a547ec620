"""What a case with a peer needs, and the directions, brokers and backends on which it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from celery_conform.adapters.manifest import Manifest
from celery_conform.spec.requirements import BROKERS, CORE

Backend = Literal["redis", "rpc"] | None
BOTH_BACKENDS: tuple[Backend, ...] = ("redis", "rpc")
# In `to-celery` the implementation is the client and Celery is the worker.
TO_CELERY, FROM_CELERY = DIRECTIONS = ("to-celery", "from-celery")

Body = Callable[..., None]


@dataclass(frozen=True)
class Scenario:
    """A case as it is written. `needs` has the features that it uses of each role."""

    topic: str
    name: str
    body: Body
    arguments: tuple[Any, ...]
    needs: Mapping[str, Sequence[str]]
    backends: Sequence[Backend]
    brokers: Sequence[str]
    directions: Sequence[str]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class PeerCase:
    """A scenario with one peer, in one direction, on one broker and one result backend."""

    scenario: Scenario
    peer: str
    direction: str
    broker: str
    backend: Backend

    @property
    def name(self) -> str:
        return f"{self.scenario.topic}.{self.scenario.name}"

    @property
    def id(self) -> str:
        results = f"{self.backend or 'no'}_results"
        return "/".join([self.peer, self.broker, self.direction, results, self.name])

    def why_unsupported(self, manifest: Manifest) -> str | None:
        """The first thing that the implementation's side needs and its manifest does not claim."""
        if self.broker not in manifest.brokers:
            return f"the broker {self.broker} is not claimed"
        needs = [("worker", CORE)]
        for role, features in self.scenario.needs.items():
            needs += [(role, feature) for feature in (CORE, *features)]
        if self.backend:
            needs += [(role, f"{self.backend}-results") for role in ("result-reader", "worker")]
        for role, feature in needs:
            is_own_side = (role == "worker") == (self.direction == FROM_CELERY)
            if is_own_side and not manifest.claims(role, feature):
                return f"{role} {feature} is not claimed"
        return None


def case(
    *,
    backends: Sequence[Backend] = (None,),
    brokers: Sequence[str] = BROKERS,
    directions: Sequence[str] = DIRECTIONS,
    settings: Mapping[str, Any] | None = None,
    variants: Mapping[str, Any] | None = None,
    **needs: Sequence[str],
) -> Callable[[Body], list[Scenario]]:
    """Makes a function a case. Its module names its topic.

    `needs` are roles with their features. Every case needs a worker, and one with a backend needs
    a result reader and that backend's feature. `settings` go to all its adapters. With `variants`,
    the case runs once for each value, which is its second argument.
    """

    def scenarios(body: Body) -> list[Scenario]:
        topic = body.__module__.rpartition(".")[2]
        roles = {role.replace("_", "-"): features for role, features in needs.items()}
        calls: dict[str, tuple[Any, ...]] = {
            f"{body.__name__}[{key}]": (value,) for key, value in (variants or {}).items()
        }
        return [
            Scenario(
                topic, name, body, arguments, roles, backends, brokers, directions, settings or {}
            )
            for name, arguments in (calls or {body.__name__: ()}).items()
        ]

    return scenarios


def plan(
    scenarios: Sequence[Scenario], peers: Sequence[str], brokers: Sequence[str]
) -> list[PeerCase]:
    """Every case, in an order in which neighbours can share their adapters."""

    def cases(peer: str, broker: str) -> Iterator[PeerCase]:
        for scenario in scenarios:
            if broker in scenario.brokers:
                for direction, backend in product(scenario.directions, scenario.backends):
                    yield PeerCase(scenario, peer, direction, broker, backend)

    return [
        each
        for broker, peer in product(brokers, peers)
        for each in sorted(
            cases(peer, broker), key=lambda each: (str(each.scenario.settings), each.backend or "")
        )
    ]
