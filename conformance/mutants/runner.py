"""Tries many mutants at once, in a few pytest sessions that last for the whole run."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

from .catalog import Mutant, StaleMutant, copy_reference, copy_with_fault
from .judge import Judgement, judge
from .session import CaseResult, Session, Setup

# Few mutants need RabbitMQ, and each session has to start its own, since some cases restart it.
JOBS_PER_RABBITMQ = 4


class Runner:
    """Tries the mutants for one broker. It starts a session only when none is free."""

    def __init__(self, broker: str, unchanged: Path, timeout_scale: float) -> None:
        self._broker = broker
        self._unchanged = unchanged
        self._timeout_scale = timeout_scale
        self._free: SimpleQueue[Session] = SimpleQueue()

    def try_mutant(self, mutant: Mutant) -> tuple[Judgement, float]:
        """The judgement, and the seconds that it took."""
        try:
            session = self._free.get_nowait()
        except Empty:
            session = Session(self._broker)
        started = time.monotonic()
        try:
            judgement = self._judge(mutant, session)
        except StaleMutant as error:
            judgement = Judgement("stale", account=str(error))
        finally:
            self._free.put(session)
        return judgement, time.monotonic() - started

    def _judge(self, mutant: Mutant, session: Session) -> Judgement:
        with TemporaryDirectory(dir=self._unchanged.parent) as folder:
            copy_with_fault(self._unchanged, Path(folder), mutant)

            def mutated(case: str, scale: float) -> CaseResult:
                return session.run(case, Setup(Path(folder), scale))

            def unchanged(case: str, scale: float) -> CaseResult:
                return session.run(case, Setup(self._unchanged, scale))

            own, unrelated = mutant.own_cases(session.cases), mutant.unrelated_case(session.cases)
            return judge(own, unrelated, mutated, unchanged, self._timeout_scale)

    def close(self) -> None:
        while not self._free.empty():
            self._free.get().close()


def try_mutants(
    mutants: Mapping[str, Mutant], jobs: int, timeout_scale: float
) -> Iterator[tuple[str, Judgement, float]]:
    """Gives each mutant's name, judgement and seconds as soon as it is judged."""
    with ExitStack() as stack:
        unchanged = Path(stack.enter_context(TemporaryDirectory(prefix="mutants-"))) / "unchanged"
        copy_reference(unchanged)
        # The safety cases wait longest, so they start first and overlap with the rest.
        ordered = sorted(mutants, key=lambda name: mutants[name].broken.feature != "safety")
        names = {}
        for broker, width in {"redis": jobs, "rabbitmq": jobs // JOBS_PER_RABBITMQ or 1}.items():
            runner = stack.enter_context(closing(Runner(broker, unchanged, timeout_scale)))
            pool = ThreadPoolExecutor(width)
            stack.callback(pool.shutdown, cancel_futures=True)
            for name in ordered:
                if mutants[name].broker == broker:
                    names[pool.submit(runner.try_mutant, mutants[name])] = name
        for future in as_completed(names):
            yield names[future], *future.result()
