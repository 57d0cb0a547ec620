"""A Celery app's signals, bootsteps, commands and Request classes, from the main process."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from celery import signals
from celery.worker import state
from kombu import serialization

from celery_wire.client.app import App
from celery_wire.client.masking import masked
from celery_wire.compat.celery import children, decoding
from celery_wire.compat.celery.logs import log_as_celery
from celery_wire.compat.celery.service import panel
from celery_wire.compat.celery.service.requests import tasks_with_own_request
from celery_wire.compat.celery.service.state import HeldTask, Snapshot
from celery_wire.compat.celery.service.steps import own_steps
from celery_wire.concurrency import Background
from celery_wire.errors import (
    CeleryWireError,
    DecodeError,
    InvalidTaskError,
    NotRegistered,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol.intake import Intake, full_intake, quick_intake
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.policy import Policy
from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Disposition
from celery_wire.worker.core.state import Claim
from celery_wire.worker.extensions import Extensions
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.options import WorkerOptions
from celery_wire.worker.target import Target

logger = logging.getLogger(__name__)

# Seconds between two copies of the worker's state.
_UPDATE_INTERVAL = 1.0
_LASTING_SIGNALS = ("worker_ready", "worker_shutting_down", "heartbeat_sent", "task_received")
_CHANGED_BY_COMMANDS = ("rate_limit", "time_limit", "soft_time_limit")
_ENDS = (reports.Succeeded, reports.Failed, reports.Retried)


def starts_things(worker: Any) -> bool:
    """Whether the app has code that may start something in the service child."""
    return bool(signals.worker_ready.receivers or own_steps(worker) or own_steps(worker.consumer))


class CeleryExtensions(Extensions):
    """An app that uses none of these gets no service child for them, and pays nothing."""

    def __init__(self, app: App, using: Facilities, worker: Any, options: WorkerOptions) -> None:
        super().__init__(app, using)
        self._celery = celery = worker.app
        self._options = options
        self._with_own_request = tasks_with_own_request(celery)
        self.commands = {*panel.DELEGATED, *panel.own_commands()}
        # None stands for a message of protocol 1, which has its name in its body.
        watches_all = signals.task_received.receivers
        self._watched = {None, *celery.tasks} if watches_all else {*self._with_own_request}
        self.watched_tasks = self._watched
        self._needs_service = bool(
            options.uses_app_process
            or starts_things(worker)
            or self._with_own_request
            or panel.own_commands()
            or any(getattr(signals, name).receivers for name in _LASTING_SIGNALS)
        )
        self.requests = {
            "add_task": self._add_task,
            "fix_prefetch": lambda worker, count: worker.fix_prefetch(count),
        }
        self._has_steps = bool(own_steps(worker) or own_steps(worker.consumer))
        self._usual_content_type = serialization.registry.name_to_type.get(
            celery.conf.task_serializer
        )
        self._policies = {name: task.policy for name, task in app.tasks.items()}
        info = {k: v for k, v in celery.connection_for_read().info().items() if k != "password"}
        self._broker_info = masked(msgspec.to_builtins(info, enc_hook=repr))
        self._worker: Target | None = None
        self._background = Background()

    async def start(self, worker: Target) -> None:
        self._worker = worker
        worker.revocations.learn(list(state.revoked))  # What Celery has left in --statedb.
        if self._needs_service:
            with suppress(WorkerLostError):
                await self._update()

    async def run(self, worker: Target) -> None:
        if self._needs_service:
            await asyncio.gather(self._update_for_ever(), self._heartbeat_for_ever(worker))

    def shutting_down(self, signal_number: int, is_cold: bool) -> None:
        self._using.tell_service("shutting_down", signal_number, is_cold)

    async def intake(self, delivery: Delivery) -> Intake:
        limits, name = self._app.limits, delivery.message.headers.get("task")
        if (name if isinstance(name, str) else None) in self.watched_tasks:
            try:
                intake: Intake = await self._using.call_service("receive", delivery)
                return intake
            except CeleryWireError as error:  # The message need not be at fault.
                logger.error("The app was not told of a task that was received: %s", error)
        read = partial(full_intake, delivery, limits, decoding.decode)
        return quick_intake(delivery, limits) or await self._using.offload(read)

    def observe(self, report: reports.Report, claim: Claim) -> None:
        if type(report) is reports.Settled:
            if report.disposition is Disposition.QUARANTINE:
                self._quarantined(claim)
                log_as_celery(report, claim)
        else:
            log_as_celery(report, claim)
        if claim.task.name in self._with_own_request:
            # In a moment, since a start is reported just before its process is chosen.
            asyncio.get_running_loop().call_soon(self._tell_request, report, claim)

    async def before_command(self) -> None:
        if self._worker:
            await self._using.call_service("update", self._snapshot(self._worker))

    async def more_stats(self) -> dict[str, Any]:
        of_steps = await self._using.call_service("info") if self._has_steps else {}
        return {"broker": self._broker_info, **of_steps}

    async def read_command(self, delivery: Delivery) -> Delivery:
        as_json: Delivery = await self._using.call_service("command_as_json", delivery)
        return as_json

    async def write_command(self, message: Message, content_type: str | None) -> Message:
        if not content_type and "json" not in self._app.limits.accept:
            content_type = self._usual_content_type
        if content_type and content_type != message.content_type:
            return await self._using.call_service("command_from_json", message, content_type)  # type: ignore[no-any-return]
        return message

    def broadcast(self, command: str, arguments: dict[str, Any], **options: Any) -> Any:
        if self._usual_content_type not in self._app.limits.foreign:
            return super().broadcast(command, arguments, **options)
        children.drop_inherited_connections()
        return self._celery.control.broadcast(command, arguments, **options)

    def _add_task(self, worker: Target, name: str, policy: Policy, has_own_request: bool) -> None:
        self._policies[name] = policy
        if has_own_request:
            self._with_own_request.add(name)
        if has_own_request or signals.task_received.receivers:
            self._watched.add(name)
        worker.core.set_policy(name, policy)
        worker.tasks_changed()

    async def _update(self) -> None:
        await self.before_command()
        await self._using.call_service("start")

    async def _update_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_UPDATE_INTERVAL)
            with suppress(WorkerLostError):
                await self._update()

    async def _heartbeat_for_ever(self, worker: Target) -> None:
        interval = self._options.heartbeat_interval
        while self._options.sends_heartbeats and signals.heartbeat_sent.receivers:
            # A liveness probe takes this signal to mean that the worker is connected.
            if worker.connection.is_up:
                with suppress(WorkerLostError):
                    await self._using.call_service("heartbeat", interval)
            await asyncio.sleep(interval)

    def _snapshot(self, worker: Target) -> Snapshot:
        def held(claim: Claim, pid: int | None = None) -> HeldTask:
            task = claim.task
            names = task.id, task.shadow or task.name, task.name
            return HeldTask(*names, task.argsrepr, task.kwargsrepr, claim.started_at, pid)

        core, pool = worker.core, worker.pools.main
        changed = {
            name: {each: getattr(policy, each) for each in _CHANGED_BY_COMMANDS}
            for name, policy in core.policies.items()
            if policy != self._policies.get(name)
        }
        self._policies = {k: v for k, v in self._policies.items() if k not in changed}
        queues = [queue.name for queue in worker.connection.queues]
        running = [held(claim, pool.pid_of(claim)) for claim in core.running]
        unstarted = [held(claim) for claim in core.unstarted]
        starts, prefetch = dict(core.starts), worker.connection.limit.messages
        return Snapshot(running, unstarted, starts, pool.size, pool.pids, queues, prefetch, changed)

    def _quarantined(self, claim: Claim) -> None:
        is_unknown = isinstance(claim.error, NotRegistered)
        is_invalid = isinstance(claim.error, DecodeError | InvalidTaskError)
        if (is_unknown and signals.task_unknown.receivers) or (
            is_invalid and signals.task_rejected.receivers
        ):
            self._background.start(self._send_refusal(claim))

    async def _send_refusal(self, claim: Claim) -> None:
        with suppress(CeleryWireError):
            await self._using.call_service("refused", claim.delivery, claim.task, claim.error)

    def _tell_request(self, report: reports.Report, claim: Claim) -> None:
        kind, outcome, error = type(report), claim.outcome, claim.error

        def tell(name: str, *arguments: Any) -> None:
            self._using.tell_service(name, claim.number, *arguments)

        if kind is reports.Started and self._worker:
            tell("started", claim.delivery, claim.task, self._worker.pools.main.pid_of(claim))
        elif kind is reports.SoftLimitPassed:
            tell("timed_out", True, claim.soft_time_limit)
        elif kind is reports.Failed and error:
            tell("lost", error)
            if isinstance(error, TimeLimitExceeded):
                tell("timed_out", False, claim.time_limit)
        elif outcome and (outcome.exception_info or kind is reports.Succeeded) and kind in _ENDS:
            tell("returned", outcome.summary, outcome.runtime, outcome.exception_info)
        elif kind is reports.Settled:
            tell("settled")
