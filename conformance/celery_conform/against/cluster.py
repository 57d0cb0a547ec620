"""The adapters of the implementation and of Celery that share one namespace of a broker."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.process import Adapter
from celery_conform.against.planning import Backend
from celery_conform.against.probe import SideProbe, Task
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import returns
from celery_conform.harness.run import RunHarness

MAX_RETRIES = 2


@dataclass(frozen=True)
class Side:
    """The implementation or its peer. Each side's worker has a queue of its own."""

    manifest: Manifest
    name: str
    queue: str

    @property
    def node(self) -> str:
        return f"{self.queue}@example.com"

    def role(self, role: str) -> str:
        return f"the {role.replace('-', ' ')} of {self.name}"


def sides(implementation: Manifest, peer: Manifest) -> tuple[Side, Side]:
    own, other = (f"{each.name} {each.version}" for each in (implementation, peer))
    return (
        Side(implementation, own, "implementation"),
        Side(peer, f"{other} (the peer)" if other == own else other, "peer"),
    )


class Cluster:
    """Starts each adapter when a case first needs it, and keeps it for the next cases."""

    def __init__(
        self,
        run: RunHarness,
        implementation: Side,
        peer: Side,
        broker: str,
        backend: Backend,
        settings: Mapping[str, Any],
        timeout_scale: float,
    ) -> None:
        self.implementation, self.peer = implementation, peer
        self.backend = backend
        self.tasks: list[Task] = []
        self.steps: list[str] = []
        # Those that the current case has used, whose output a failure shows.
        self.used: dict[str, Adapter] = {}
        self._adapters: dict[str, Adapter] = {}
        self._timeout_scale = timeout_scale
        self._namespace = run.open_namespace(broker, backend, False, settings)
        self.wire = self._namespace.wire
        for side in (implementation, peer):
            self.wire.declare(side.queue)

    def close(self) -> None:
        self._namespace.cleanup.close()

    def release_tasks(self) -> None:
        """Ends the runs that a case has left held, which would block the next case's tasks."""
        for task in self.tasks:
            for run in task.runs:
                if not run.call.answered.is_set():
                    run.call.answer(returns(None))

    def has_started(self, side: Side, role: str) -> bool:
        return side.role(role) in self._adapters

    def adapter(self, side: Side, role: str) -> Adapter:
        name = side.role(role)
        if name not in self._adapters:
            settings = self._namespace.settings | self._settings(side, role)
            adapter = Adapter(side.manifest, role, settings, self._timeout_scale)
            self._namespace.cleanup.callback(adapter.kill)
            self._adapters[name] = adapter
            adapter.wait_until_ready()
        return self.used.setdefault(name, self._adapters[name])

    def _settings(self, side: Side, role: str) -> dict[str, Any]:
        if role != "worker":
            other = self.peer if side is self.implementation else self.implementation
            return {"queue": other.queue}

        def claims(*features: str) -> bool:
            return any(side.manifest.claims("worker", feature) for feature in features)

        probe = SideProbe(side.role("worker"), self.tasks, self.steps)
        self._namespace.cleanup.enter_context(closing(probe))
        settings: dict[str, Any] = {
            "queue": side.queue,
            "probe_url": probe.url,
            # With one process, a worker has dealt with a message once a later task has run.
            "concurrency": 1,
            "tasks": {PROBE_TASK: {"max_retries": MAX_RETRIES} if claims("retry") else {}},
        }
        if claims("control", "events", "heartbeats"):
            settings["node_name"] = side.node
        if claims("events"):
            settings["task_events"] = True
        if claims("msgpack"):
            settings["accept"] = ["json", "msgpack"]
        return settings
