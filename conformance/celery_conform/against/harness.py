"""Runs one case after another, and shares a cluster among neighbours with the same settings."""

from collections.abc import Mapping

from celery_conform.adapters.manifest import Manifest
from celery_conform.against.cluster import Cluster, sides
from celery_conform.against.pair import Mismatch, Pair
from celery_conform.against.planning import PeerCase
from celery_conform.harness.run import RunHarness
from celery_conform.printable import printable

OUTPUT_LINES = 15


class CaseFailure(Exception):
    """A case has failed. `problem` is one sentence, and `account` says all that led to it."""

    def __init__(self, problem: str, account: str) -> None:
        super().__init__(account)
        self.problem, self.account = problem, account


class PeerHarness:
    """Keeps one cluster at a time. A failed case ends it, so that it cannot fail the next one."""

    def __init__(
        self,
        run: RunHarness,
        implementation: Manifest,
        peers: Mapping[str, Manifest],
        timeout_scale: float,
    ) -> None:
        self._run = run
        self._sides = {name: sides(implementation, peer) for name, peer in peers.items()}
        self._timeout_scale = timeout_scale
        self._clusters: dict[str, Cluster] = {}
        self._failed_starts: dict[tuple[str, str, bool], CaseFailure] = {}

    def close(self) -> None:
        while self._clusters:
            self._clusters.popitem()[1].close()

    def run(self, case: PeerCase) -> None:
        key = repr([case.peer, case.broker, case.backend, case.scenario.settings])
        scenario = case.scenario
        sends_plainly = bool(case.backend or "producer" in scenario.needs) and not scenario.settings
        start = key, case.direction, sends_plainly
        # Otherwise every case would wait in vain if no task gets through.
        if failure := self._failed_starts.get(start):
            raise failure
        cluster = self._cluster(key, case)
        cluster.steps.clear()
        cluster.used.clear()
        pair, has_started = Pair(cluster, case.direction), False
        try:
            pair.start_worker(pair.worker)
            if sends_plainly:
                pair.start_sender()
            has_started = True
            cluster.steps.clear()
            scenario.body(pair, *scenario.arguments)
            cluster.release_tasks()
        except AssertionError as error:
            failure = _describe(error, cluster)
            if not has_started:
                self._failed_starts[start] = failure
            self.close()
            raise failure from None
        except BaseException:
            self.close()
            raise

    def _cluster(self, key: str, case: PeerCase) -> Cluster:
        if key not in self._clusters:
            self.close()
            self._clusters[key] = Cluster(
                self._run,
                *self._sides[case.peer],
                case.broker,
                case.backend,
                case.scenario.settings,
                self._timeout_scale,
            )
        return self._clusters[key]


def _describe(error: AssertionError, cluster: Cluster) -> CaseFailure:
    # The suite's readers of JSON say what they expected, and not in a whole sentence.
    problem = _sentence(str(error) if isinstance(error, Mismatch) else f"expected {error}")
    steps = [f"{n}. {_sentence(step)}" for n, step in enumerate(list(cluster.steps), start=1)]
    sections = {"What happened": steps}
    for name, adapter in cluster.used.items():
        sections[f"Last output of {name}"] = list(adapter.log)[-OUTPUT_LINES:]
    lines = [problem]
    for title, section in sections.items():
        lines += ["", f"{title}:", *(f"    {line}" for line in section)]
    return CaseFailure(printable(problem), "\n".join(map(printable, lines)))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
