"""What a measure is given: the servers, the workers to compare, and a place for its samples."""

from dataclasses import dataclass

from benchmarks.speed.libraries import CELERY_APP
from celery_conform.servers import Server

# Values by the name of the row, and then by library.
Samples = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Round:
    """One pass over the measures on one broker. `tasks` is the size of the usual backlog."""

    number: int
    broker: Server
    backend: Server
    tasks: int
    left_out: tuple[str, ...]
    samples: Samples

    def in_turn(self, *kinds: str) -> list[str]:
        """Those that are not left out. Each round starts with another."""
        chosen = [kind for kind in kinds if kind not in self.left_out]
        first = self.number % len(chosen)
        return chosen[first:] + chosen[:first]

    def add(self, row: str, library: str, value: float) -> None:
        self.samples.setdefault(row, {}).setdefault(library, []).append(value)

    def add_by_app(self, native_row: str, celery_app_row: str, kind: str, value: float) -> None:
        """Our worker has a row for each app, and Celery's worker is the control in both."""
        for row in (native_row, celery_app_row):
            self.samples.setdefault(row, {})  # The rows' order must not depend on the workers'.
        if kind != CELERY_APP:
            self.add(native_row, kind, value)
        if kind in (CELERY_APP, "celery"):
            self.add(celery_app_row, "reference" if kind == CELERY_APP else kind, value)
