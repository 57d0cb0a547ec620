"""How many processes an autoscaling pool should have."""

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control.commands import MOST_PROCESSES

# Spare processes are kept this many seconds, so that a short pause does not cost new forks.
KEEPALIVE = 5.0


class Autoscaler:
    """Follows the number of tasks that the worker holds, within a range."""

    def __init__(self, maximum: int, minimum: int) -> None:
        self.set_range(maximum, minimum)
        self._last_needed = 0.0

    def set_range(self, maximum: int, minimum: int) -> None:
        if not 0 <= minimum <= maximum or not 1 <= maximum <= MOST_PROCESSES:
            raise ConfigurationError(
                f"autoscale needs MAX >= MIN >= 0 and MAX from 1 to {MOST_PROCESSES}, "
                f"not {maximum},{minimum}"
            )
        self.maximum, self.minimum = maximum, minimum

    def size(self, current: int, tasks: int, now: float) -> int:
        if tasks >= current:
            self._last_needed = now
        wanted = tasks if tasks >= current or now - self._last_needed >= KEEPALIVE else current
        return min(max(wanted, self.minimum), self.maximum)
