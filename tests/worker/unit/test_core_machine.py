"""Drives the worker's core through generated histories, as its loop, pool and broker would."""

import json
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Result
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import Ack, Check, MarkAtMostOnce, Park, Restore, Settle, Start
from celery_wire.worker.core.claims import Core
from tests.support.messages import NOW, at, delivery, endings_of, json_values

POLICIES = {"add": Policy(), "once": Policy(acks_late=False), "slow": Policy(interval=0.4)}
ENDINGS = endings_of(POLICIES, "json")
PROCESSES, ATTEMPTS = 2, 3
HEADERS = ("task", "id", "eta", "expires", "retries", "timelimit", "compression", "group")
OUR_HEADERS = ("celery-wire-turn", "celery-wire-seen", "stamped_headers", "stamps")

ids = st.sampled_from("abcdef")
offsets = st.sampled_from([None, None, None, -1, 0.3, 60])


class Worker(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.core = Core(POLICIES, ENDINGS, Limits(), ATTEMPTS)
        self.now = NOW
        self.unsettled = set()
        self.running, self.checks, self.early_acks = [], [], []
        self.acknowledged, self.suspects, self.revoked = set(), set(), set()
        # The ids whose outcome the result backend has, or is about to be given.
        self.answered = set()
        self.starts = Counter()
        self.stopping = False

    def perform(self, actions):
        for action in actions:
            if isinstance(action, Settle) and action.effects.records:
                self.answered.add(action.task.id)
        for action in actions:
            match action:
                case Start(job):
                    self.on_start(job)
                case Settle():
                    self.on_settle(action)
                case Check(job):
                    self.checks.append(job)
                case MarkAtMostOnce(job):
                    self.early_acks.append(job)

    def on_start(self, job):
        task = job.task
        assert job.delivery in self.unsettled
        assert len(self.running) < PROCESSES
        assert task.id not in self.revoked
        assert not task.eta or task.eta.timestamp() <= self.now
        assert not task.expires or task.expires.timestamp() > self.now
        assert job not in self.running
        if job.delivery.redelivered and not self.starts[job] and job not in self.acknowledged:
            assert job.key not in [other.key for other in self.running]
        self.starts[job] += 1
        if task.name == "once":
            assert job in self.acknowledged
            assert self.starts[job] == 1
        else:
            assert not self.stopping
            assert self.starts[job] <= ATTEMPTS
        self.running.append(job)

    def on_settle(self, settle):
        self.unsettled.remove(settle.delivery)  # Fails if it is settled twice.
        assert settle.delivery not in [job.delivery for job in self.running]
        if isinstance(settle.fate, Restore | Park):
            # The broker no longer has one that was acknowledged, so it would be lost.
            assert settle.delivery not in [job.delivery for job in self.acknowledged]
        if isinstance(settle.fate, Ack) and settle.task.id not in self.answered:
            # Only a second copy may go without an outcome, while the other is kept.
            assert settle.task.id in {job.task.id for job in self.starts}

    def take(self, sent):
        self.unsettled.add(sent)
        self.perform(self.core.received(sent, self.now))
        self.dispatch()

    def dispatch(self):
        while actions := self.core.dispatch(PROCESSES - len(self.running), self.now):
            self.perform(actions)

    @rule(
        task_id=ids,
        name=st.sampled_from(["add", "add", "once", "slow", "unknown"]),
        eta=offsets,
        expires=offsets,
        redelivered=st.booleans(),
    )
    def receive(self, task_id, name, eta, expires, redelivered):
        times = {"eta": eta, "expires": expires}
        headers = {k: at(self.now - NOW + v) for k, v in times.items() if v is not None}
        self.take(delivery(id=task_id, task=name, redelivered=redelivered, **headers))

    @rule(task_id=st.sampled_from("ab"))
    def receive_again(self, task_id):
        self.take(delivery(id=task_id, redelivered=True))

    @rule(
        body=st.just([[], {}, {}]) | json_values | st.binary(max_size=8),
        headers=st.dictionaries(st.sampled_from(HEADERS + OUR_HEADERS), json_values, max_size=2),
    )
    def receive_anything(self, body, headers):
        self.take(delivery(body, **headers))

    @rule(task_ids=st.lists(ids, min_size=3, max_size=6), most=st.integers(1, 6), data=st.data())
    def receive_burst_and_line_up(self, task_ids, most, data):
        """A free process is sent several jobs, and gets through some before they are withdrawn."""
        for task_id in task_ids:
            self.unsettled.add(sent := delivery(id=task_id))
            self.perform(self.core.received(sent, self.now))
        if len(self.running) < PROCESSES:
            before = list(self.core.reserved)
            line = [start.job for start in self.core.line_up(most, self.now)]
            assert line == before[: len(line)]
            assert len(line) <= most
            assert not any(job.delivery.redelivered or job.task.name != "add" for job in line)
            begun = data.draw(st.integers(min(len(line), 1), len(line)))
            for number, job in enumerate(line[:begun]):
                if number:
                    self.finish(self.running.pop(), "succeeded")
                self.on_start(job)
                self.perform(self.core.began(job, self.now))
                self.a_suspect_runs_alone()
            self.core.withdrawn(line[begun:])
            assert list(self.core.reserved) == before[begun:]
            assert not any(job.started_at or job.deaths for job in line[begun:])
        self.dispatch()

    @rule(seconds=st.sampled_from([0.1, 0.5, 100]))
    def wait(self, seconds):
        self.now += seconds
        self.dispatch()

    @precondition(lambda self: self.checks)
    @rule(status=st.sampled_from(["PENDING", "PENDING", "SUCCESS"]), attempts=st.integers(0, 2))
    def answer_check(self, status, attempts):
        job = self.checks.pop(0)
        if status == "SUCCESS":
            self.answered.add(job.task.id)
        if attempts:
            self.suspects.add(job)
        self.perform(self.core.checked(job, Result(job.task.id, status), attempts, self.now))
        self.dispatch()

    @precondition(lambda self: self.early_acks)
    @rule(was_ours=st.booleans())
    def answer_early_ack(self, was_ours):
        job = self.early_acks.pop(0)
        if was_ours:
            self.acknowledged.add(job)
        self.perform(self.core.acked_early(job, was_ours))
        self.dispatch()

    @precondition(lambda self: self.running)
    @rule(how=st.sampled_from(["succeeded", "died", "died", "timed out"]), which=st.integers(0, 1))
    def end(self, how, which):
        self.finish(self.running.pop(which % len(self.running)), how)
        self.dispatch()

    def finish(self, job, how):
        if how == "died":
            actions = self.core.died(job, "exited", self.now)
        elif how == "timed out":
            actions = self.core.timed_out(job, 1, self.now)
        else:
            outcome = Outcome(how, ENDINGS.succeeded(job.task, 1, self.now))
            actions = self.core.finished(job, outcome, self.now)
        settles = [action for action in actions if isinstance(action, Settle)]
        if settles and not isinstance(settles[-1].fate, Restore):
            (record,) = settles[-1].effects.records
            assert (json.loads(record.payload)["status"] == "SUCCESS") is (how == "succeeded")
        self.perform(actions)

    @rule(task_id=ids, signal=st.sampled_from([None, 15]))
    def revoke(self, task_id, signal):
        self.revoked.add(task_id)
        self.perform(self.core.revoke(Revocation([task_id]), signal, self.now))

    @rule()
    def lose_connection(self):
        self.perform(self.core.hand_back())

    @precondition(lambda self: len(self.starts) > 3 and not self.early_acks)
    @rule(cold=st.booleans())
    def stop(self, cold):
        self.stopping = True
        self.perform(self.core.stop())
        if cold:
            self.running = []
            self.perform(self.core.abandon(self.now))

    @invariant()
    def a_suspect_runs_alone(self):
        assert len(self.running) <= 1 or self.suspects.isdisjoint(self.running)

    @invariant()
    def nothing_is_forgotten(self):
        jobs = [*self.core.running, *self.core.unstarted]
        assert self.unsettled == {each for job in jobs for each in (job.delivery, *job.twins)}
        assert set(self.core.running) == set(self.running)

    def teardown(self):
        """Left to itself, the worker settles all that it holds."""
        for _ in range(500):
            if self.checks:
                self.answer_check("PENDING", 0)
            elif self.early_acks:
                self.answer_early_ack(True)
            elif self.running:
                self.end("succeeded", 0)
            elif not self.core.idle:
                self.wait(0.5)
        assert not self.unsettled


TestWorker = Worker.TestCase
TestWorker.settings = settings(
    max_examples=60,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
