"""The worker, as its control commands and its extensions see it."""

from collections.abc import Iterable
from typing import Protocol

from celery_wire.brokers.nonblocking import Offload
from celery_wire.client.app import App
from celery_wire.worker.core.actions import Action
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.core.claims import Core
from celery_wire.worker.io.connection import ConsumerConnection
from celery_wire.worker.io.revocations import RevocationSync
from celery_wire.worker.observers.events import EventSender
from celery_wire.worker.observers.failures import FailureKeeper
from celery_wire.worker.pool.pool_set import PoolSet


class Target(Protocol):
    """The parts of a worker that commands read or change."""

    app: App
    hostname: str
    # Of the process that was started, which takes the signals.
    pid: int
    core: Core
    pools: PoolSet
    autoscaler: Autoscaler | None
    connection: ConsumerConnection
    revocations: RevocationSync
    events: EventSender
    failures: FailureKeeper
    offload: Offload

    def perform(self, actions: Iterable[Action]) -> None: ...

    def fix_prefetch(self, count: int) -> None:
        """Hold this many messages from now on. 0 undoes that."""

    def tasks_changed(self) -> None:
        """The app's tasks, or their options, are no longer the same."""

    async def load_module(self, name: str, reload: bool) -> None:
        """Have the app's process import a module, if there is such a process."""

    def stop(self) -> None: ...
