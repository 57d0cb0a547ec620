"""The worker's one thread: wait for something to happen, tell the core, do what it says."""

import logging
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from celery_wire.beat.scheduler import Beat
from celery_wire.beat.signals import Signals
from celery_wire.client.app import App
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.control import commands
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue
from celery_wire.worker.control.commands import Controls
from celery_wire.worker.control.inspect import Inspections
from celery_wire.worker.control.mailbox import Mailbox
from celery_wire.worker.core.actions import (
    Action,
    Check,
    CountAttempt,
    ForgetAttempts,
    MarkAtMostOnce,
    MarkRevoked,
    Quarantine,
    Remember,
    Report,
    Restore,
    Settle,
    Start,
    Terminate,
)
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.prefetch import PATIENCE, Level, Prefetch
from celery_wire.worker.core.state import Claim
from celery_wire.worker.health import HealthFile
from celery_wire.worker.io.connection import Link
from celery_wire.worker.io.effects import Runner
from celery_wire.worker.io.redelivery import Memory
from celery_wire.worker.io.settlement import Outbox
from celery_wire.worker.observers.events import Emitter
from celery_wire.worker.observers.log import log_report
from celery_wire.worker.pool.ipc import wait_readable
from celery_wire.worker.pool.pool_set import PoolSet
from celery_wire.worker.runtime import runtime_of

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 1.0
# How long a worker that is otherwise done waits for an absent broker or result store.
_SHUTDOWN_PATIENCE = 10.0
_COLD_PATIENCE = 1.0


class Worker:
    def __init__(
        self,
        app: App,
        hostname: str,
        concurrency: int,
        queues: Sequence[Queue],
        autoscaler: Autoscaler | None,
        beat: Beat | None,
    ) -> None:
        conf = app.conf
        self.app = app
        self.hostname = hostname
        self.autoscaler = autoscaler
        self._beat = beat
        self.policies = policies = {name: task.policy for name, task in app.tasks.items()}
        engine = runtime_of(app)
        endings = engine.endings(app, policies, hostname)
        self.core = Core(policies, endings, conf.limits, conf.task_max_attempts)
        size = autoscaler.minimum if autoscaler else concurrency
        execute = engine.executor(app, endings, hostname)
        self.crew = PoolSet(self.core, self.perform, execute, conf, size, self._close_sockets)
        self.pool = self.crew.main
        consumer = app.broker.consumer(hostname)
        self.link = Link(
            consumer,
            conf.broker_startup_timeout,
            self._on_connected,
            self._on_connection_lost,
            watch_cut_off=not all(policy.acks_late for policy in policies.values()),
        )
        self._outbox = Outbox(
            Runner(app.broker, app.backend, endings), consumer, hostname, self._on_refused
        )
        self.emitter = Emitter(app, hostname, self._load)
        controls, inspections = Controls(self), Inspections(self)
        handlers = {name: getattr(controls, name) for name in commands.CONTROL}
        handlers |= {name: getattr(inspections, name) for name in commands.INSPECT}
        self._mailbox = Mailbox(app, hostname, handlers)
        self._memory = Memory(app, self.core, self._outbox)
        self._appetite = Prefetch(conf.worker_prefetch_multiplier)
        self._look_for_peers_at = 0.0
        self._health = HealthFile(conf.worker_health_file)
        self.restart_wanted = False
        self._was_signalled = False
        self._ready = False
        self._leave_by: float | None = None
        self.consume(queues)

    @property
    def most_processes(self) -> int:
        return self.autoscaler.maximum if self.autoscaler else self.pool.size

    def run(self) -> None:
        with Signals() as signals:
            try:
                self.staff_pools()
                while not self._done():
                    self._turn(signals)
                if self._outbox:
                    logger.warning("Leaving %d unsettled messages to the broker", len(self._outbox))
            finally:
                self._health.update(is_consuming=False)
                # In this order: a task must be dead before another worker may have it.
                self.crew.close()
                self.link.consumer.close()
                self._mailbox.close()
                if self._beat:
                    self._beat.close()
                if self.link.up:
                    self.emitter.worker_event("offline")
                self.app.on_worker_stop.notify()
                self.app.close()

    def staff_pools(self) -> None:
        self.pool.fill()
        if any(policy.is_async for policy in self.policies.values()):
            self.crew.coroutines.resize(self.app.conf.worker_async_concurrency)

    def stop(self) -> None:
        """A warm shutdown: running tasks finish, and the others go back."""
        logger.warning("Warm shutdown: waiting for %d running tasks", len(self.core.running))
        self.link.subscribe([], 0)
        self.perform(self.core.stop())

    def consume(self, queues: Sequence[Queue]) -> None:
        """Take tasks from these queues and no others, as many as the pool calls for."""
        if not self.core.stopping:
            self.link.subscribe(queues, self._prefetch())

    def learn_revoked(self, ids: Any) -> None:
        """Take in what another worker lists in a hello, in either of its forms."""
        if isinstance(ids, list | dict):
            texts = [each for each in ids if isinstance(each, str)]
            self.perform(self.core.learn_revoked(texts, time.time()))

    def perform(self, actions: Iterable[Action]) -> None:
        for action in actions:
            match action:
                case Report():
                    log_report(action)
                    self.emitter.task_event(action)
                case Settle():
                    self._outbox.add(action)
                    if not isinstance(action.fate, Restore):
                        delivery = action.delivery
                        size = len(delivery.message.body)
                        self._appetite.settled(action.run_seconds, delivery.redelivered, size)
                case Start():
                    self.crew.pool_of(action.job).start(action)
                case Terminate(job, number):
                    self.crew.pool_of(job).terminate(job, number)
                case MarkRevoked(records) if records:
                    mark = partial(self.app.require_backend().store_unless_started, records)
                    self._outbox.add_chore(self._outbox.storing, mark)
                case Check() | CountAttempt() | ForgetAttempts() | Remember():
                    self._memory.perform(action)
                case MarkAtMostOnce(job):
                    self._ack_early(job)

    def _turn(self, signals: Signals) -> None:
        readable = self._wait(signals)
        numbers = signals.take() if signals.fileno() in readable else b""
        for number in numbers:
            self._on_signal(number)
        self.crew.collect(readable, reap=signal.SIGCHLD in numbers)
        if self.link.up:
            with self.link.guarded():
                self._mailbox.poll(readable)
                if self._mailbox.should_reopen:
                    self._on_connected()
        # Processes get their next job first, so that they work while we wait on the network.
        self._dispatch()
        self._outbox.carry_out_effects(time.time())
        self._talk_to_broker()
        if self._appetite.level is Level.GREEDY:
            self.crew.sprint()
        self._dispatch()
        self._review_appetite()
        self._health.update(self.link.up and bool(self.link.queues))

    def _review_appetite(self) -> None:
        if self.core.stopping:
            return
        appetite, processes = self._appetite, self.most_processes
        reserved, now = self.core.reserved, time.time()
        appetite.review(processes, time.monotonic())
        is_hoarding = reserved and now - reserved[0].received_at > PATIENCE
        # RabbitMQ counts prefetch for each queue.
        can_shrink = appetite.can_shrink(len(reserved), self.link.prefetch * len(self.link.queues))
        if is_hoarding and can_shrink and self.link.up and now >= self._look_for_peers_at:
            self._look_for_peers_at = now + PATIENCE
            with self.link.guarded():
                if appetite.overfed(len(reserved), processes, self.link.consumer.has_peers()):
                    self.perform(self.core.hand_back())
        if self.link.prefetch != self._prefetch():
            self.consume(self.link.queues)

    def _wait(self, signals: Signals) -> set[int]:
        descriptors, seconds = self.link.waiting()
        seconds = min(seconds, self.crew.seconds_to_deadline(), _LONGEST_WAIT)
        seconds = min(seconds, self.core.dispatch_at() - time.time())
        if self.link.up:
            to_work = self._outbox.seconds_to_work(time.time()), self.emitter.seconds_to_work()
            seconds = min(
                seconds, *to_work, self._beat.seconds_to_work() if self._beat else seconds
            )
            descriptors += [socket.fileno() for socket in self._mailbox.sockets()]
        return wait_readable([signals.fileno(), *descriptors, *self.crew.descriptors()], seconds)

    def _on_signal(self, number: int) -> None:
        asks_to_stop = number in (signal.SIGTERM, signal.SIGINT)
        if number == signal.SIGQUIT or (asks_to_stop and self._was_signalled):
            logger.warning("Cold shutdown: running tasks go back to their queues")
            self.link.subscribe([], 0)
            self.perform(self.core.stop())
            self.crew.close()
            self.perform(self.core.abandon(time.time()))
            self._leave_by = time.monotonic() + _COLD_PATIENCE
            self.restart_wanted = False
        elif asks_to_stop:
            self._was_signalled, self.restart_wanted = True, False
            self.stop()
        elif number == signal.SIGHUP and not self.core.stopping:
            self.restart_wanted = True
            self.stop()

    def _prefetch(self) -> int:
        coroutines = self.crew.coroutines.busy
        return self._appetite.prefetch(self.most_processes, self.pool.kind.shared, coroutines)

    def _dispatch(self) -> None:
        if self.autoscaler and not self.core.stopping:
            jobs = len(self.core.running) + len(self.core.unstarted)
            self.pool.resize(self.autoscaler.size(self.pool.size, jobs, time.monotonic()))
        self.perform(self._memory.work())
        while self.crew.dispatch():
            self.perform(self._memory.work())

    def _talk_to_broker(self) -> None:
        if self.link.reconnect():
            self.emitter.worker_event("online")
            if not self._ready:
                self._ready = True
                self.app.on_worker_ready.notify()
                logger.info("%s ready.", self.hostname)
        if self.link.up:
            with self.link.guarded():
                self._outbox.let_go(time.time())
                for delivery in self.link.consumer.poll(time.time()):
                    self._receive(delivery)
                self.emitter.work()
                if self._beat:
                    self._beat.work()

    def _receive(self, delivery: Delivery) -> None:
        try:
            self.perform(self.core.received(delivery, time.time()))
        except Exception as error:  # No message may stop the worker, even through a fault of ours.
            logger.exception("Could not take in a message")
            self._outbox.add(Settle(delivery, Quarantine(f"{type(error).__name__}: {error}")))

    def _ack_early(self, job: Claim) -> None:
        was_ours = False
        if self.link.up:
            with self.link.guarded():
                was_ours = self.link.consumer.commit(job.delivery)
        self.perform(self.core.acked_early(job, was_ours))

    def _load(self) -> tuple[int, int]:
        return len(self.core.running), self.core.started.total()

    def _on_connected(self) -> None:
        # In this order, so that every revoke is either heard or already on record.
        self._mailbox.open()
        self._memory.load_revocations()
        for answer in self._mailbox.say_hello(self.core.revocations.newest()):
            if isinstance(answer, dict):
                self.learn_revoked(answer.get("revoked"))
                self.app.clock.witness(answer.get("clock"))

    def _on_connection_lost(self) -> None:
        self.perform(self.core.hand_back())

    def _on_refused(self, delivery: Delivery, error: Exception, now: float) -> None:
        self.perform(self.core.refused(delivery, error, now))

    def _close_sockets(self) -> None:
        # While any process holds these open, RabbitMQ would not notice the worker's death.
        if self.link.up:
            with suppress(BrokerUnavailable):
                for socket in (*self.link.consumer.sockets(), *self._mailbox.sockets()):
                    socket.close()

    def _done(self) -> bool:
        if not (self.core.stopping and self.core.idle):
            return False
        self._leave_by = self._leave_by or time.monotonic() + _SHUTDOWN_PATIENCE
        return not self._outbox or time.monotonic() > self._leave_by
