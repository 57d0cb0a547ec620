"""The commands that change what a worker does."""

import importlib
import math
import signal
import sys
import time
from typing import TYPE_CHECKING, Any

from msgspec import structs

from celery_wire.client.task import Task
from celery_wire.protocol.control import commands
from celery_wire.protocol.control.commands import MOST_PROCESSES, listed
from celery_wire.protocol.routing import Exchange, Queue
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.worker.core.actions import Terminate

if TYPE_CHECKING:
    from celery_wire.worker.loop import Worker

Reply = dict[str, str]


class Controls:
    """One method for each entry of `commands.CONTROL`."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker

    def revoke(self, arguments: commands.Revoke) -> Reply:
        ids = listed(arguments.task_id)
        self._revoke(ids, {}, arguments.terminate, arguments.signal)
        return {"ok": f"{len(ids)} tasks flagged as revoked"}

    def terminate(self, arguments: commands.Terminate) -> Reply:
        return self.revoke(commands.Revoke(arguments.task_id, True, arguments.signal))

    def revoke_by_stamped_headers(self, arguments: commands.RevokeByStamps) -> Reply:
        stamps = commands.stamp_values(arguments.headers)
        self._revoke([], stamps, arguments.terminate, arguments.signal)
        return {"ok": "stamps flagged as revoked"}

    def rate_limit(self, arguments: commands.RateLimit) -> Reply:
        interval = commands.seconds_between_starts(arguments.rate_limit)
        shown = arguments.rate_limit if interval else None
        self._change_policy(arguments.task_name, rate_limit=shown, interval=interval)
        return {"ok": "new rate limit set" if interval else "rate limit disabled"}

    def time_limit(self, arguments: commands.TimeLimit) -> Reply:
        hard, soft = arguments.hard or None, arguments.soft or None
        self._change_policy(arguments.task_name, time_limit=hard, soft_time_limit=soft)
        return {"ok": "time limits set"}

    def add_consumer(self, arguments: commands.AddConsumer) -> Reply:
        worker = self._worker
        queue = worker.app.router.queue(arguments.queue)
        if arguments.exchange or arguments.routing_key is not None:
            exchange = Exchange(
                arguments.exchange or queue.name, arguments.exchange_type or "direct"
            )
            queue = structs.replace(queue, exchange=exchange, routing_key=arguments.routing_key)
        worker.consume([*self._other_queues(queue.name), queue])
        return {"ok": f"add consumer {queue.name}"}

    def cancel_consumer(self, arguments: commands.CancelConsumer) -> Reply:
        self._worker.consume(self._other_queues(arguments.queue))
        self._worker.perform(self._worker.core.hand_back(arguments.queue))
        return {"ok": f"no longer consuming from {arguments.queue}"}

    def pool_grow(self, arguments: commands.Resize) -> Reply:
        self._resize(arguments.n)
        return {"ok": "pool will grow"}

    def pool_shrink(self, arguments: commands.Resize) -> Reply:
        self._resize(-arguments.n)
        return {"ok": "pool will shrink"}

    def pool_restart(self, arguments: commands.PoolRestart) -> Reply:
        if arguments.modules or arguments.reload:
            self._load_code(arguments.modules, bool(arguments.reload))
        for pool in self._worker.crew.pools:
            pool.restart()
        self._worker.staff_pools()
        return {"ok": "reload started"}

    def autoscale(self, arguments: commands.Autoscale) -> Reply:
        if not (scaler := self._worker.autoscaler):
            raise ValueError("autoscale is not enabled: start the worker with --autoscale")
        scaler.set_range(
            scaler.maximum if arguments.max is None else arguments.max,
            scaler.minimum if arguments.min is None else arguments.min,
        )
        self._worker.consume(self._worker.link.queues)
        return {"ok": f"autoscale now max={scaler.maximum} min={scaler.minimum}"}

    def enable_events(self, _: commands.Arguments) -> Reply:
        self._worker.emitter.task_events = True
        return {"ok": "task events enabled"}

    def disable_events(self, _: commands.Arguments) -> Reply:
        self._worker.emitter.task_events = False
        return {"ok": "task events disabled"}

    def heartbeat(self, _: commands.Arguments) -> None:
        self._worker.emitter.worker_event("heartbeat")

    def shutdown(self, _: commands.Arguments) -> None:
        self._worker.stop()

    def _revoke(
        self,
        ids: list[str],
        stamps: dict[str, list[Any]],
        terminate: bool | None,
        signal_name: commands.Signal,
    ) -> None:
        worker = self._worker
        number = _signal_number(signal_name) if terminate else None
        actions = worker.core.revoke(Revocation(ids, stamps), number, time.time())
        worker.perform(actions)
        for job in [action.job for action in actions if isinstance(action, Terminate)]:
            if worker.crew.pool_of(job).kind.interrupts == "none":
                job.terminated_by = None
                raise ValueError(f"revoked, but a thread cannot be terminated: {job} runs on")

    def _change_policy(self, name: str, **changes: Any) -> None:
        policies = self._worker.policies
        if name not in policies:
            raise ValueError(f"unknown task {name!r}")
        policies[name] = structs.replace(policies[name], **changes)

    def _other_queues(self, name: str) -> list[Queue]:
        return [queue for queue in self._worker.link.queues if queue.name != name]

    def _resize(self, change: int) -> None:
        worker = self._worker
        if worker.autoscaler:
            raise ValueError("the pool is autoscaled: change its range instead")
        kind = worker.pool.kind
        most = kind.most or (math.inf if kind.shared else MOST_PROCESSES)
        if not 1 <= (size := worker.pool.size + change) <= most:
            raise ValueError(f"the {kind.name} pool cannot have {size} processes")
        worker.pool.resize(size)
        worker.consume(worker.link.queues)

    def _load_code(self, modules: list[str] | None, reload: bool) -> None:
        app = self._worker.app
        if not app.conf.worker_pool_restarts:
            raise ValueError("importing code by remote control needs worker_pool_restarts=True")
        before = {name: task.policy for name, task in app.tasks.items()}
        for name in modules or sorted({task.__module__ for task in app.user_tasks.values()}):
            loaded = sys.modules.get(name)
            module = (
                importlib.reload(loaded) if loaded and reload else importlib.import_module(name)
            )
            # Reloading the app's own module makes a second app, which has the new tasks.
            app.tasks |= {v.name: v for v in vars(module).values() if issubclass(type(v), Task)}
        for name, task in app.tasks.items():
            if task.app is not app:  # It knows nothing of the command line's URLs.
                conf = app.conf
                task.app.override(broker_url=conf.broker_url, result_backend=conf.result_backend)
            # A limit that was set by a command stays, unless the task's own options have changed.
            if (policy := task.policy) != before.get(name):
                self._worker.policies[name] = policy


def _signal_number(name: commands.Signal) -> int:
    try:
        if isinstance(name, int) or (name and name.isdecimal()):
            return int(signal.Signals(int(name)))
        return int(signal.Signals["SIG" + (name or "TERM").upper().removeprefix("SIG")])
    except (KeyError, ValueError):
        raise ValueError(f"unknown signal {name!r}") from None
