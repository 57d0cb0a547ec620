"""What a supervisor can see of a worker: the health file, and the probes and metrics over HTTP."""

import logging
from typing import TYPE_CHECKING

from celery_wire.concurrency import Background
from celery_wire.worker.health import HealthFile
from celery_wire.worker.loop import Observer
from celery_wire.worker.readiness import Readiness
from celery_wire.worker.target import Target

if TYPE_CHECKING:
    from celery_wire.worker.http import HttpServer

logger = logging.getLogger(__name__)


class Monitoring:
    """A worker that has neither a health file nor HTTP pays nothing for this."""

    def __init__(self, worker: Target, readiness: Readiness) -> None:
        conf = worker.app.conf
        self._worker = worker
        self._readiness = readiness
        self._is_wanted = bool(conf.worker_health_file or conf.worker_http)
        self._health = HealthFile(conf.worker_health_file)
        self._http: HttpServer | None = None
        self._probing = Background()

    async def serve(self, observers: list[Observer]) -> None:
        if address := self._worker.app.conf.worker_http:
            from celery_wire.worker.http import HttpServer
            from celery_wire.worker.metrics import Metrics

            metrics = Metrics(self._worker, lambda: not self._readiness.why_not())
            observers.append(metrics.observe)
            self._http = HttpServer(metrics, self._readiness.why_not)
            logger.info("Serving HTTP at %s", await self._http.start(address))

    def start_probing(self) -> None:
        if self._is_wanted and not self._probing:
            self._probing.start(self._readiness.probe_for_ever())

    def update(self) -> None:
        if self._is_wanted:
            self._health.update(is_ready=not self._readiness.why_not())

    def stop_probing(self) -> None:
        self._probing.cancel()
        self._health.update(is_ready=False)

    def close(self) -> None:
        if self._http:
            self._http.close()
