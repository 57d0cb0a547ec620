"""Beat's entries, for their page."""

import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec import structs

from celery_wire.beat.base import Beat, NextRun
from celery_wire.client.masking import entry_name
from celery_wire.dashboard.cache import Cache
from celery_wire.errors import CeleryWireError

logger = logging.getLogger(__name__)

_REFRESH_INTERVAL = 5


class Schedule:
    """A Celery app's scheduler is the app's own code, so it always runs in the same thread."""

    def __init__(self, beat: Beat) -> None:
        self._beat = beat
        self._cache = Cache()
        self._thread = ThreadPoolExecutor(1)

    def entries(self) -> list[NextRun]:
        """Soonest first."""
        return self._cache.get("entries", time.monotonic() // _REFRESH_INTERVAL, self._read)

    def _read(self) -> list[NextRun]:
        try:
            runs = self._thread.submit(self._beat.next_runs).result()
        except CeleryWireError:
            raise
        except Exception as error:
            logger.warning("The scheduler has raised %r", error)
            raise CeleryWireError(f"the scheduler has raised {error!r}") from None
        runs.sort(key=lambda run: (run.when.timestamp() if run.when else math.inf, run.name))
        return [structs.replace(r, name=entry_name(r.name), task=entry_name(r.task)) for r in runs]
