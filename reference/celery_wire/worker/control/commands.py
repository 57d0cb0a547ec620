"""The commands that change what a worker does (CTRL-032 to CTRL-053)."""

import asyncio
import math
import signal
import time
from typing import Any

from msgspec import structs

from celery_wire.protocol.control import commands
from celery_wire.protocol.control.commands import MOST_PROCESSES, listed
from celery_wire.protocol.routing import Exchange
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.worker.core.revocations import Revocations
from celery_wire.worker.service.hooks import import_module
from celery_wire.worker.target import Target

Reply = dict[str, str]

# A revoke is answered once it is on record and stored, or else after this many seconds.
_RECORD_TIMEOUT = 0.5


class Commands:
    """One method for each entry of `commands.CONTROL`."""

    def __init__(self, worker: Target) -> None:
        self._worker = worker

    async def revoke(self, arguments: commands.Revoke) -> Reply:
        ids = listed(arguments.task_id)
        await self._revoke(Revocation(ids), arguments.terminate, arguments.signal)
        return {"ok": f"{len(ids)} tasks flagged as revoked"}

    async def terminate(self, arguments: commands.Terminate) -> Reply:
        return await self.revoke(commands.Revoke(arguments.task_id, True, arguments.signal))

    async def revoke_by_stamped_headers(self, arguments: commands.RevokeByStamps) -> Reply:
        revocation = Revocation(stamps=commands.stamp_values(arguments.headers))
        await self._revoke(revocation, arguments.terminate, arguments.signal)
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

    async def add_consumer(self, arguments: commands.AddConsumer) -> Reply:
        queue = self._worker.app.router.queue(arguments.queue)
        if arguments.exchange or arguments.routing_key is not None:
            kind = arguments.exchange_type or "direct"
            exchange = Exchange(arguments.exchange or queue.name, kind)
            queue = structs.replace(queue, exchange=exchange, routing_key=arguments.routing_key)
        await self._worker.connection.add_queue(queue)
        return {"ok": f"add consumer {queue.name}"}

    async def cancel_consumer(self, arguments: commands.CancelConsumer) -> Reply:
        worker = self._worker
        await worker.connection.remove_queue(arguments.queue)
        worker.pools.main.withdraw()
        worker.perform(worker.core.restore_unstarted(arguments.queue))
        return {"ok": f"no longer consuming from {arguments.queue}"}

    def pool_grow(self, arguments: commands.Resize) -> Reply:
        self._resize(arguments.n)
        return {"ok": "pool will grow"}

    def pool_shrink(self, arguments: commands.Resize) -> Reply:
        self._resize(-arguments.n)
        return {"ok": "pool will shrink"}

    async def pool_restart(self, arguments: commands.PoolRestart) -> Reply:
        if arguments.modules or arguments.reload:
            await self._load_code(arguments.modules, bool(arguments.reload))
        for pool in self._worker.pools.all:
            pool.restart()
        self._worker.tasks_changed()
        return {"ok": "reload started"}

    def autoscale(self, arguments: commands.Autoscale) -> Reply:
        if not (scaler := self._worker.autoscaler):
            raise ValueError("autoscale is not enabled: start the worker with --autoscale")
        scaler.set_range(
            scaler.maximum if arguments.max is None else arguments.max,
            scaler.minimum if arguments.min is None else arguments.min,
        )
        self._worker.perform(())
        return {"ok": f"autoscale now max={scaler.maximum} min={scaler.minimum}"}

    def enable_events(self, _: commands.Arguments) -> Reply:
        self._worker.events.task_events = True
        return {"ok": "task events enabled"}

    def disable_events(self, _: commands.Arguments) -> Reply:
        self._worker.events.task_events = False
        return {"ok": "task events disabled"}

    def heartbeat(self, _: commands.Arguments) -> None:
        self._worker.events.worker_event("heartbeat")

    def shutdown(self, _: commands.Arguments) -> None:
        self._worker.stop()

    async def _revoke(
        self, revocation: Revocation, terminate: bool | None, signal_name: commands.Signal
    ) -> None:
        worker, core = self._worker, self._worker.core
        number = _signal_number(signal_name) if terminate else None
        worker.pools.main.withdraw()
        held = {claim.task.id for claim in (*core.running, *core.unstarted)}
        worker.perform(core.revoke(revocation, time.time()))
        named = Revocations()
        named.add(revocation, math.inf)
        # Of the tasks that have not started, only those that a process has just reached are left.
        started = [each for each in (*core.running, *core.unstarted) if named.covers(each.task)]
        immune = [c for c in started if worker.pools.pool_of(c).kind.interrupts == "none"]
        for claim in started:
            if number and claim not in immune:
                worker.perform(core.terminate(claim, number))
        elsewhere = [task_id for task_id in revocation.ids if task_id not in held]
        await asyncio.wait(
            worker.revocations.record(revocation, elsewhere), timeout=_RECORD_TIMEOUT
        )
        if number and immune:
            raise ValueError(f"revoked, but this pool cannot terminate a task: {immune[0]} runs on")

    def _change_policy(self, name: str, **changes: Any) -> None:
        core = self._worker.core
        if name not in core.policies:
            raise ValueError(f"unknown task {name!r}")
        core.set_policy(name, structs.replace(core.policies[name], **changes))

    def _resize(self, change: int) -> None:
        if self._worker.autoscaler:
            raise ValueError("the pool is autoscaled: change its range instead")
        pool = self._worker.pools.main
        most = pool.kind.most or (math.inf if pool.kind.shared else MOST_PROCESSES)
        if not 1 <= (size := pool.size + change) <= most:
            raise ValueError(f"the {pool.kind.name} pool cannot have {size} processes")
        pool.resize(size)
        self._worker.perform(())

    async def _load_code(self, modules: list[str] | None, reload: bool) -> None:
        app = self._worker.app
        if not app.conf.worker_pool_restarts:
            raise ValueError("importing code by remote control needs worker_pool_restarts=True")
        before = {name: task.policy for name, task in app.tasks.items()}
        for name in modules or sorted({task.__module__ for task in app.user_tasks.values()}):
            # New processes inherit the code, so this process has to import it, though in a thread.
            with self._worker.pools.without_forking():
                module = await asyncio.to_thread(import_module, name, reload)
            await self._worker.load_module(name, reload)
            app.register_tasks_of(module)
        for name, task in app.tasks.items():
            if task.app is not app:  # It knows nothing of the command line's URLs.
                conf = app.conf
                task.app.override(broker_url=conf.broker_url, result_backend=conf.result_backend)
            # A limit that was set by a command stays, unless the task's own options have changed.
            if task.policy != before.get(name):
                self._worker.core.set_policy(name, task.policy)


def _signal_number(name: commands.Signal) -> int:
    try:
        if isinstance(name, int) or (name and name.isdecimal()):
            return int(signal.Signals(int(name)))
        return int(signal.Signals["SIG" + (name or "TERM").upper().removeprefix("SIG")])
    except (KeyError, ValueError):
        raise ValueError(f"unknown signal {name!r}") from None
