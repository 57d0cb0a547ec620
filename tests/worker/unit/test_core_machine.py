"""Drives the worker's core through generated histories, as its loop, pool and broker would."""

import json
from collections import Counter

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from celery_wire.errors import DecodeError, SendRefused
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import full_intake
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import Disposition, Settle, Step, Store
from celery_wire.worker.core.batches import Marking
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import State
from celery_wire.worker.core.transitions import TRANSITIONS
from tests.support.messages import NOW, at, delivery, json_values, message

POLICIES = {
    "add": Policy(),
    "once": Policy(acks_late=False),
    "slow": Policy(interval=0.4),
    "rare": Policy(interval=60),
}
PROCESSES, ATTEMPTS = 2, 3
HEADERS = ("task", "id", "eta", "expires", "retries", "timelimit", "compression", "group")
OUR_HEADERS = ("celery-wire-turn", "celery-wire-seen", "stamped_headers", "stamps")
ENDS = ("succeeded", "failed", "rejected", "requeued", "malformed", "died", "timed out")
REACHED = set()

# Hypothesis favours the first of each choice. A seeded generator reaches the rare rows sooner.
choices = st.randoms(use_true_random=True)


class RecordingCore(Core):
    def _apply(self, claim, event, *reported):
        REACHED.add((claim.state, event))
        super()._apply(claim, event, *reported)


class Worker(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.core = RecordingCore(POLICIES, Limits(), ATTEMPTS)
        self.now = NOW
        self.unsettled = set()
        self.running = []
        # What has been asked for and not yet answered.
        self.asked = {Step.DECODE: [], Step.CHECK: [], Step.MARK: []}
        self.settling = {}
        self.marked, self.isolated, self.revoked = set(), set(), set()
        self.succeeded_before = set()
        self.starts = Counter()
        self.sent = 0

    def perform(self, actions):
        for action, claim in actions:
            if isinstance(action, Settle):
                self.on_settle(claim, action)
            elif action is Step.START:
                self.on_start(claim)
            elif action is Step.UNMARK:
                self.marked.remove(claim)
            elif action is Step.SIGNAL:
                assert claim in self.running
            elif action in self.asked:
                self.asked[action].append(claim)

    def on_start(self, claim):
        task = claim.task
        assert claim.delivery in self.unsettled
        assert len(self.running) < PROCESSES
        assert task.id not in self.revoked
        assert not claim.delivery.cut_off
        assert not task.expires or task.expires.timestamp() > self.now
        assert claim not in self.running
        assert not self.core.stopping
        self.starts[claim] += 1
        if task.name == "once":
            assert claim in self.marked
            assert self.starts[claim] == 1
        else:
            assert not task.eta or task.eta.timestamp() <= self.now
            assert self.starts[claim] <= ATTEMPTS
        self.running.append(claim)

    def on_settle(self, claim, settle):
        assert claim not in self.settling
        assert claim not in self.running
        if settle.disposition in (Disposition.RESTORE, Disposition.PARK):
            assert not (claim.at_most_once and self.starts[claim]), "it could start twice"
        else:  # Its caller is told something.
            assert settle.store or claim in self.succeeded_before
            assert settle.store is not Store.OUTCOME or self.starts[claim]
            assert settle.store is not Store.SUCCESSORS or claim in self.succeeded_before
        self.settling[claim] = settle

    def take(self, sent, dispatches=True):
        self.unsettled.add(sent)
        self.perform(self.core.received(sent, self.now))
        if dispatches:
            self.dispatch()

    def dispatch(self):
        while actions := self.core.dispatch(self.free, self.now, mark_ahead=PROCESSES):
            self.perform(actions)

    @property
    def free(self):
        return PROCESSES - len(self.running)

    def new_id(self, random):
        self.sent += 1
        return str(self.sent if random.random() < 0.8 else random.randint(1, self.sent + 2))

    @rule(random=choices)
    def receive(self, random):
        for _ in range(random.randint(1, 3)):
            name = random.choice(["add", "add", "once", "once", "slow", "slow", "rare", "unknown"])
            offsets = {k: random.choice([*[None] * 6, -1, 0.3, 60]) for k in ("eta", "expires")}
            times = {k: at(self.now - NOW + v) for k, v in offsets.items() if v is not None}
            is_cut_off = name == "once" and random.random() < 0.2
            redelivered = is_cut_off or random.random() < 0.3
            sent = message(id=self.new_id(random), task=name, **times)
            self.take(Delivery(sent, "celery", redelivered=redelivered, cut_off=is_cut_off))

    @rule(random=choices)
    def receive_more_at_most_once_tasks_than_can_start(self, random):
        for _ in range(PROCESSES + 2):
            self.take(delivery(id=self.new_id(random), task="once"))
        while self.asked[Step.MARK]:
            self.answer_one(Step.MARK)
            self.dispatch()

    @rule(random=choices)
    def let_the_clock_jump_while_tasks_wait(self, random):
        times = {"eta": at(self.now - NOW - 1), "expires": at(self.now - NOW + 1)}
        for name in random.choices(["add", "once"], k=PROCESSES + 2):
            self.take(delivery(id=self.new_id(random), task=name, **times))
        while self.asked[Step.MARK]:
            self.answer_one(Step.MARK)
            self.dispatch()
        self.now += random.choice([1.5, -100])
        if self.running:
            self.finish(self.running.pop(), "succeeded")
        self.dispatch()

    @precondition(lambda self: self.running)
    @rule()
    def receive_a_running_task_again(self):
        task = self.running[0].task
        self.take(delivery(id=task.id, task=task.name, redelivered=True))

    @rule(random=choices)
    def receive_a_large_protocol_1_body(self, random):
        fields = {"task": "add", "id": self.new_id(random), "args": ["x" * 70_000]}
        self.take(Delivery(Message(json.dumps(fields).encode(), "application/json"), "celery"))

    @rule(
        body=st.just([[], {}, {}]) | json_values | st.binary(max_size=8),
        headers=st.dictionaries(st.sampled_from(HEADERS + OUR_HEADERS), json_values, max_size=2),
    )
    def receive_anything(self, body, headers):
        self.take(delivery(body, **headers))

    @precondition(lambda self: self.free and not self.core.stopping)
    @rule(random=choices)
    def run_a_batch(self, random):
        """A free process is sent several tasks, and gets through some before they are withdrawn."""
        for _ in range(random.randint(3, 6)):
            name = random.choice(["add", "once"])
            self.take(delivery(id=self.new_id(random), task=name), dispatches=False)
        self.perform(self.core.dispatch(0, self.now, mark_ahead=2))
        while self.asked[Step.MARK]:
            self.answer_one(Step.MARK)
        before, marking = list(self.core.queue), random.choice(list(Marking))
        unmarked = [claim for claim in before if claim.state is State.RESERVED]
        batch, actions = self.core.batch(most := random.randint(1, 6), self.now, marking)
        assert actions == [(Step.COUNT_ATTEMPT, claim) for claim in batch if claim in unmarked]
        if marking is Marking.BY_PROCESS:
            self.marked.update(batch[1:])
        assert batch == before[: len(batch)]
        assert len(batch) <= most
        assert self.isolated.isdisjoint(batch)
        begun = random.randint(min(len(batch), 1), len(batch))
        for number, claim in enumerate(batch[:begun]):
            if number:
                self.finish(self.running.pop(), "succeeded")
            self.on_start(claim)
            self.perform(self.core.began(claim, self.now))
            self.an_isolated_task_runs_alone()
        self.perform(self.core.withdrawn(batch[begun:]))
        assert list(self.core.queue) == before[begun:]
        self.dispatch()

    @rule(seconds=st.sampled_from([0.1, 0.5, 3, 100, -100]))
    def wait(self, seconds):
        """A clock can also be set back."""
        self.now += seconds
        self.dispatch()

    @precondition(lambda self: any(self.asked.values()))
    @rule(random=choices)
    def answer(self, random):
        for step in random.sample(list(self.asked), 2):
            while self.asked[step]:
                self.answer_one(step, random.random() < 0.2, random.choice([0, 0, 0, 0, 1, 2, 3]))
        self.dispatch()

    def answer_one(self, step, is_unusual=False, counted=0):
        claim, core = self.asked[step].pop(0), self.core
        if step is Step.DECODE:
            self.perform(core.decoded(claim, full_intake(claim.delivery, Limits()), self.now))
        elif step is Step.CHECK:
            counted = 0 if claim.at_most_once else counted
            if claim.state is State.CHECKING and is_unusual:
                self.succeeded_before.add(claim)
            if claim.state is State.CHECKING and counted >= 2:
                self.isolated.add(claim)
            self.perform(core.checked(claim, is_unusual, counted, self.now))
        else:
            if not is_unusual:
                self.marked.add(claim)
            self.perform(core.marked(claim, not is_unusual, self.now))

    @precondition(lambda self: self.running)
    @rule(random=choices)
    def end(self, random):
        claim = self.running.pop(random.randrange(len(self.running)))
        self.finish(claim, random.choice(ENDS + ("died",) * 4 * claim.process_deaths))
        self.dispatch()

    def finish(self, claim, how):
        if how == "died":
            actions = self.core.process_died([claim], "exited", is_shared=False)
        elif how == "timed out":
            actions = self.core.timed_out(claim)
        else:
            error = DecodeError("no") if how == "malformed" else None
            actions = self.core.finished(claim, Outcome(how, error=error))
        self.perform(actions)
        if how == "succeeded":
            assert self.settling[claim] == Settle(Store.OUTCOME, Disposition.ACK)

    @precondition(lambda self: self.settling)
    @rule(is_refused=st.booleans())
    def settle(self, is_refused=False):
        for claim, settle in list(self.settling.items()):
            del self.settling[claim]
            if is_refused and settle.disposition in (Disposition.ACK, Disposition.PARK):
                self.perform(self.core.refused(claim, SendRefused("full")))
                continue
            for each in (claim.delivery, *claim.duplicates):
                self.unsettled.remove(each)  # This fails if it is settled twice.
            self.perform(self.core.settled(claim, settle.disposition))

    @rule(random=choices)
    def revoke(self, random):
        held = [claim.task.id for claim in (*self.running, *self.core.unstarted)]
        task_id = random.choice([*held, str(self.sent + 1)])
        self.revoked.add(task_id)
        self.perform(self.core.revoke(Revocation([task_id]), self.now))

    @precondition(lambda self: self.running)
    @rule()
    def terminate(self):
        self.revoked.add(self.running[0].task.id)
        self.perform(self.core.revoke(Revocation([self.running[0].task.id]), self.now))
        self.perform(self.core.terminate(self.running[0], 15))

    @rule()
    def lose_connection(self):
        self.perform(self.core.restore_unstarted())

    @precondition(lambda self: len(self.starts) > 8)
    @rule(is_cold=st.booleans())
    def stop(self, is_cold):
        self.perform(self.core.stop())
        if is_cold:
            self.running = []
            self.perform(self.core.pool_killed())

    @rule(random=choices)
    def work_for_a_while(self, random):
        """Hypothesis turns rules off for whole histories, and some rows need nearly all of them."""
        for _ in range(15):
            steps = [self.receive, self.answer, self.answer, self.revoke]
            steps += [self.end] * 2 * bool(self.running)
            steps += [lambda r: self.wait(r.choice([0.1, 0.5, 3, 100, -100]))]
            steps += [
                lambda _: self.settle(),
                lambda r: r.random() < 0.2 and self.lose_connection(),
            ]
            random.choice(steps)(random)
            self.an_isolated_task_runs_alone()
            self.at_most_one_task_for_each_process_is_marked_ahead()
            self.nothing_is_forgotten()

    @invariant()
    def an_isolated_task_runs_alone(self):
        assert len(self.running) <= 1 or self.isolated.isdisjoint(self.running)

    @invariant()
    def at_most_one_task_for_each_process_is_marked_ahead(self):
        waiting = [c for c in self.core.unstarted if c.state in (State.MARKING, State.MARKED)]
        assert len(waiting) <= PROCESSES

    @invariant()
    def nothing_is_forgotten(self):
        held = [*self.core.running, *self.core.unstarted, *self.settling]
        assert self.unsettled == {each for c in held for each in (c.delivery, *c.duplicates)}
        assert set(self.core.running) == set(self.running)
        assert self.core.settling == len(self.settling)

    def teardown(self):
        """Left to itself, the worker settles all that it holds."""
        for _ in range(1000):
            if step := next((step for step, waiting in self.asked.items() if waiting), None):
                self.answer_one(step)
            elif self.running:
                self.finish(self.running.pop(), "succeeded")
            elif self.settling:
                self.settle()
            elif self.core.unfinished:
                self.now += 0.5
            else:
                break
            self.dispatch()
        assert not self.unsettled


def test_every_history_keeps_the_rules_and_together_they_reach_every_row_of_the_table():
    options = settings(
        max_examples=100, stateful_step_count=60, suppress_health_check=[*HealthCheck]
    )
    # Any change to the source changes what a seed generates, so one seed is not enough.
    for number in range(20):
        run_state_machine_as_test(seed(number)(lambda: Worker()), settings=options)
        if number and TRANSITIONS.keys() == REACHED:
            break
    assert sorted(TRANSITIONS.keys() - REACHED) == []
