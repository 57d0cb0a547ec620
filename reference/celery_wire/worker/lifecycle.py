"""A worker from start to stop: putting its parts together, its signals, and its shutdown."""

import asyncio
import faulthandler
import logging
import os
import signal
import time
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

from msgspec import structs

from celery_wire.beat.base import Beat
from celery_wire.brokers import open_async_broker
from celery_wire.brokers.nonblocking import Offload
from celery_wire.client.app import App
from celery_wire.concurrency import Background, first_of
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.control import commands
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.text import printable
from celery_wire.worker.control.commands import Commands
from celery_wire.worker.control.inspect import Inspections
from celery_wire.worker.control.mailbox import Mailbox
from celery_wire.worker.core.actions import Action
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.io.pauses import PauseSync
from celery_wire.worker.io.retry import Retrier
from celery_wire.worker.io.revocations import RevocationSync
from celery_wire.worker.loop import Loop
from celery_wire.worker.monitoring import Monitoring
from celery_wire.worker.observers.events import EventSender
from celery_wire.worker.observers.failures import FailureKeeper
from celery_wire.worker.pool.batch import Permits
from celery_wire.worker.pool.pool_set import PoolSet
from celery_wire.worker.processes.children import Children
from celery_wire.worker.processes.event_loop import ForkableLoop
from celery_wire.worker.processes.in_child import STOP_SIGNALS
from celery_wire.worker.processes.offload import ForkingOffload
from celery_wire.worker.processes.swap import AppProcess, Swap
from celery_wire.worker.readiness import Readiness
from celery_wire.worker.runtime import TaskRuntime
from celery_wire.worker.service.hooks import LOAD_MODULE, WORKER_READY, WORKER_STOP
from celery_wire.worker.service.supervisor import Service

logger = logging.getLogger(__name__)

_TICK = 0.25
# Seconds for which a worker that is otherwise done waits for an unreachable broker or backend.
_SETTLE_TIMEOUT = 10.0
_COLD_SETTLE_TIMEOUT = 1.0
# Seconds that the app's stop hooks get, in a warm and in a cold shutdown.
STOP_HOOK_TIMEOUT = 60.0
COLD_HOOK_TIMEOUT = 5.0
_LAST_EVENTS_TIMEOUT = 2.0
_LAST_FAILURES_TIMEOUT = 5.0


class Worker:
    """It is the target of control commands, and the listener of the consumer's connection."""

    def __init__(
        self,
        app: App,
        runtime: TaskRuntime,
        hostname: str,
        concurrency: int,
        queues: Sequence[Queue],
        autoscaler: Autoscaler | None,
        beat: Beat | None,
    ) -> None:
        event_loop, conf = asyncio.get_running_loop(), app.conf
        assert isinstance(event_loop, ForkableLoop)
        self.app, self.hostname, self.autoscaler = app, hostname, autoscaler
        self.pid = os.getpid()
        self.restart_wanted = False
        # What the app's code has passed to `sys.exit`, if it has stopped the worker so.
        self.exit_status = 0
        self._options = options = runtime.options
        policies = {name: task.policy for name, task in app.tasks.items()}
        self.core = core = Core(policies, app.limits, conf.task_max_attempts)

        self._children = children = Children(event_loop)
        # Large bodies are decoded one at a time, so that only one of them is in memory.
        decode = ForkingOffload(children, most=1)
        self.offload: Offload = ForkingOffload(children, most=4)
        work = runtime.service_work(hostname)
        with_beat = Service(children, structs.replace(work, beat=beat), self._on_command)
        # Beat is not put in the app's process, where a task could hold it up.
        self._service = (
            Service(children, work, self._on_command) if options.uses_app_process else with_beat
        )
        self._beat_service = with_beat if beat else None
        self._stops_in_service = runtime.stops_in_service()

        self._broker = broker = open_async_broker(conf, decode)
        retry = Retrier()
        using = Facilities(broker.publish, decode, retry, self._service.call, self._service.tell)
        self._extensions = extensions = runtime.extensions(using)
        self._outcomes = outcomes = runtime.outcome_store(core.policies, using)
        self._size = autoscaler.minimum if autoscaler else concurrency
        executor = runtime.executor(hostname, core.policies)
        make_pools = partial(PoolSet, children, executor, conf, size=self._size)
        self._loop = Loop(
            core, conf, hostname, broker, outcomes, retry, extensions, make_pools, self, autoscaler
        )
        self.pools, self.connection = self._loop.pools, self._loop.connection
        self.connection.queues = list(queues)
        self.revocations = RevocationSync(
            app, core, broker, outcomes, self.offload, retry, extensions.broadcast
        )
        self.events = EventSender(app, broker, core, hostname, options.heartbeat_interval)
        self.failures = FailureKeeper(broker, hostname, self._keeps_failure)
        self._loop.observers += [extensions.observe, self.events.task_event, self.failures.observe]
        self._pauses = PauseSync(partial(self.offload, app.broker.admin.paused), self._pause)

        controls, inspections = Commands(self), Inspections(self)
        handlers = {name: getattr(controls, name) for name in commands.CONTROL}
        handlers |= {name: getattr(inspections, name) for name in commands.INSPECT}
        self._mailbox = Mailbox(
            app,
            hostname,
            broker,
            self.revocations,
            self._pauses,
            handlers,
            using,
            extensions,
            options,
        )

        consumer = self._loop.consumer
        readiness = Readiness(core, self.connection, consumer, outcomes, options.uses_app_process)
        self._monitoring = Monitoring(self, readiness)
        self._background = Background()
        self._ready_hooks: asyncio.Task[None] | None = None
        self._has_consumed = self._was_signalled = self._is_turning_cold = False
        self._is_stopping, self._is_cold = asyncio.Event(), asyncio.Event()
        self._fault: asyncio.Future[NoReturn] = event_loop.create_future()

    @property
    def is_cold(self) -> bool:
        return self._is_cold.is_set()

    def use_app_process(
        self, swap: Swap, tasks: AppProcess, permits: Permits, calls: AppProcess
    ) -> None:
        """Call it before `run`, if the options ask for that process."""

        def read_signals() -> None:
            for number in os.read(swap.signals, 256):
                if number in STOP_SIGNALS:
                    self._on_signal(number)

        asyncio.get_running_loop().add_reader(swap.signals, read_signals)
        self.pid = self.events.pid = swap.app_pid
        self._children.private.append(swap.main_alive)
        self._loop.consumer.process_marker = None  # It exists only on this side of the fork.
        self.pools.main.adopt(tasks, permits)
        self._service.attach(calls)

    async def run(self) -> None:
        event_loop = asyncio.get_running_loop()
        event_loop.set_exception_handler(self._on_fault)
        for number in () if self._options.uses_app_process else STOP_SIGNALS:
            event_loop.add_signal_handler(number, self._on_signal, number)
        # As Celery does. By default this signal would kill the worker.
        event_loop.add_signal_handler(signal.SIGUSR1, faulthandler.dump_traceback, 2)
        try:
            await self._monitoring.serve(self._loop.observers)
            self.pools.main.resize(self._size)
            self.tasks_changed()
            await first_of(self._until_fault(), self.connection.run(), self._work_until_done())
        finally:
            await self._close()

    # What commands and signals ask for

    def perform(self, actions: Iterable[Action]) -> None:
        self._loop.perform(actions)

    def fix_prefetch(self, count: int) -> None:
        self._loop.prefetching.fix(count)
        self.perform(())

    def tasks_changed(self) -> None:
        policies = self.core.policies.values()
        self.connection.at_most_once = not all(policy.acks_late for policy in policies)
        if any(policy.is_async for policy in policies) and not self.core.stopping:
            self.pools.coroutines.resize(self.app.conf.worker_async_concurrency)
        self.perform(())

    async def load_module(self, name: str, reload: bool) -> None:
        if self._options.uses_app_process:
            await self._service.call(LOAD_MODULE, name, reload)

    def stop(self) -> None:
        """A warm shutdown: running tasks finish, and the others are restored (LIFE-005)."""
        if not self.core.stopping:
            logger.warning("Warm shutdown: waiting for %d running tasks", len(self.core.running))
            self._stop_starting()

    def _pause(self, names: Set[str]) -> None:
        # A temporary queue would end with its consumer.
        paused = names - {queue.name for queue in self.connection.queues if queue.is_temporary}
        changed = paused ^ self.connection.paused
        for name in (queue.name for queue in self.connection.queues if queue.name in changed):
            state = "paused" if name in paused else "resumed"
            logger.warning("The queue %s is %s", printable(name), state)
        if changed:
            self.connection.pause(paused)
            self.pools.main.withdraw()
            self.perform(self.core.pause(paused))

    def _keeps_failure(self, claim: Claim) -> bool:
        # Nobody could retry a task of a queue that has ended with this worker.
        is_temporary = self.app.router.queue(claim.delivery.queue).is_temporary
        return self.core.policies[claim.task.name].keep_failed and not is_temporary

    def _on_command(self, method: str, arguments: dict[str, Any]) -> None:
        if method == "shutdown":
            self.exit_status = self.exit_status or arguments.get("status", 0)
            self.stop()
        elif request := self._extensions.requests.get(method):
            request(self, **arguments)
        else:
            self._mailbox.run_for_app(method, arguments)

    def _stop_starting(self) -> None:
        self.connection.stop_consuming()
        self.pools.main.withdraw()
        self.perform(self.core.stop())
        self._is_stopping.set()

    def _on_signal(self, number: int) -> None:
        if self.is_cold:  # This includes the signal with which we stop the app's tasks.
            return
        asks_to_stop = number in (signal.SIGTERM, signal.SIGINT)
        escalates = number in self._options.escalating_signals
        is_cold = number in self._options.cold_signals or (escalates and self._was_signalled)
        if is_cold or asks_to_stop:
            self._extensions.shutting_down(number, is_cold)
        if is_cold:
            logger.warning("Cold shutdown: running tasks go back to their queues")
            self._stop_starting()
            if self._is_turning_cold:  # A further signal ends the wait.
                self._is_cold.set()
            delay = self._options.cold_shutdown_delay
            asyncio.get_running_loop().call_later(delay, self._turn_cold)
            self._is_turning_cold = self._was_signalled = True
            self.restart_wanted = False
        elif asks_to_stop:
            self._was_signalled |= escalates
            self.restart_wanted = False
            self.stop()
        elif not self.core.stopping:
            self.restart_wanted = True
            self.stop()

    def _turn_cold(self) -> None:
        if self._options.cold_shutdown_spares and any(c.at_most_once for c in self.core.running):
            asyncio.get_running_loop().call_later(_TICK, self._turn_cold)
        else:
            self._is_cold.set()

    # The steps of each connection

    async def before_declaring(self) -> None:
        await self._mailbox.open()

    async def before_consuming(self) -> None:
        if self._options.sends_heartbeats:
            self.events.worker_event("online")
        if self._ready_hooks is None:
            if self._options.sends_heartbeats:
                self._background.start(self.events.heartbeat_for_ever())
            self._ready_hooks = self._background.start(self._start_service())
        # As under Celery, no task starts until the hooks have returned.
        await asyncio.shield(self._ready_hooks)
        if any(policy.acks_late for policy in self.core.policies.values()):
            await self._loop.prepare_to_count_attempts()

    def consuming(self) -> None:
        self._monitoring.start_probing()
        self._monitoring.update()
        if not self._has_consumed:
            self._has_consumed = True
            logger.info("%s ready.", self.hostname)

    def connection_lost(self) -> None:
        self._monitoring.update()
        self._loop.connection_lost()

    # Running and stopping

    async def _start_service(self) -> None:
        if self._beat_service:
            self._background.start(self._beat_service.keep_running())
        if self.app.on_worker_ready.functions:
            await self._call_hooks(WORKER_READY)
        await self._extensions.start(self)
        self._background.start(self._extensions.run(self))

    async def _call_hooks(self, name: str) -> None:
        try:
            await self._service.call(name)
        except CeleryWireError as error:
            logger.error("The %s hooks did not end: %s", name, error)

    async def _work_until_done(self) -> None:
        self._background.start(self.events.send_for_ever())
        self._background.start(self.revocations.forget_for_ever())
        self._background.start(self.failures.send_for_ever())
        if not (self._options.takes_commands and "json" in self.app.limits.accept):
            self._background.start(self._pauses.poll_for_ever())
        self._background.start(self._tick_for_ever())
        await self._is_stopping.wait()
        while self.core.unfinished and not self._is_cold.is_set():
            await asyncio.sleep(0.005)
        if self.core.unfinished:
            # In this order: a task must be dead before another worker may have it.
            await self.pools.kill_tasks()
            self.perform(self.core.pool_killed())
        await self._wait_until_settled()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.failures.wait_idle(), _LAST_FAILURES_TIMEOUT)

    async def _wait_until_settled(self) -> None:
        since, warn_once = time.monotonic(), cache(logger.warning)
        while self.core.settling or self.revocations.writes or self._mailbox.requests:
            is_cold = self._is_cold.is_set()
            # Its start record would fail a task that was marked ahead and has never run.
            if self._loop.consumer.is_blocked_with_marks and not is_cold:
                warn_once("Waiting for the alarm to end, to settle at-most-once tasks")
                since = time.monotonic()
            elif time.monotonic() - since > (_COLD_SETTLE_TIMEOUT if is_cold else _SETTLE_TIMEOUT):
                if is_cold or not self.core.holds_only_outcome:
                    break
                warn_once("Waiting to store the outcomes of at-most-once tasks")
            await asyncio.sleep(0.005)
        if self.core.settling:
            logger.warning("Leaving %d unsettled messages to the broker", self.core.settling)

    async def _tick_for_ever(self) -> NoReturn:
        """For what depends on time alone, such as autoscaling and claims that wait too long."""
        while True:
            await asyncio.sleep(_TICK)
            self._monitoring.update()
            self.perform(())

    def _on_fault(self, event_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """After an error of its own the worker's state cannot be trusted, so it ends."""
        error = context.get("exception")
        if isinstance(error, OSError) or "future" in context or not error or self._fault.done():
            logger.debug("%s: %r", context["message"], error)
        else:
            self._fault.set_exception(error)

    async def _until_fault(self) -> NoReturn:
        await self._fault

    async def _close(self) -> None:
        self.core.stop()
        self._background.cancel()
        self._mailbox.close()
        self._monitoring.stop_probing()
        await self.pools.kill_tasks()
        self._loop.close()
        await self._loop.consumer.close()
        if self.connection.is_up:
            if self._options.sends_heartbeats:
                self.events.worker_event("offline")  # EVENT-015
            with suppress(TimeoutError):
                await asyncio.wait_for(self.events.flush(), _LAST_EVENTS_TIMEOUT)
        await self._broker.close()
        self._outcomes.close()
        await first_of(self._run_stop_hooks(), self._until_cold_timeout())
        await self._children.kill_all()
        self._monitoring.close()

    async def _run_stop_hooks(self) -> None:
        if self._options.uses_app_process:  # It runs them by itself, once this process has ended.
            return await self._beat_service.close() if self._beat_service else None
        await self.pools.wait_closed()
        if self._stops_in_service and self.app.on_worker_stop.functions:
            try:
                await asyncio.wait_for(self._call_hooks(WORKER_STOP), STOP_HOOK_TIMEOUT)
            except TimeoutError:
                return logger.error("The stop hooks took over %g s", STOP_HOOK_TIMEOUT)
        return await self._service.close()

    async def _until_cold_timeout(self) -> None:
        await self._is_cold.wait()
        await asyncio.sleep(COLD_HOOK_TIMEOUT)
