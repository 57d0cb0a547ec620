"""Records the schemas' valid examples from real Celery on real brokers."""

from collections.abc import Iterator

from . import control, tasks, unacked, workflows
from .examples import Example, without_machine_details
from .taps import open_tap


def record(broker_url: str) -> Iterator[Example]:
    """Yield every example that a broker can give. The broker must be empty and ours alone."""
    with open_tap(broker_url) as tap:
        for recorder in (tasks.record, workflows.record, unacked.record, control.record):
            for example in recorder(tap):
                yield example._replace(value=without_machine_details(example.value))
