"""What a case is given: one side as the client, and the other side as the worker."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from celery_conform.against.cluster import Cluster, Side
from celery_conform.against.planning import TO_CELERY
from celery_conform.against.probe import Run, Task, describe
from celery_conform.cases.samples import exactly as show
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import Answer, returns
from celery_conform.wire.messages import Fields

T = TypeVar("T")


class Mismatch(AssertionError):
    """One side did not see what the other side sent. The message is a sentence that says so."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Mismatch(problem)


class Pair:
    """Drives both sides through their adapters, and notes in words what each does."""

    def __init__(self, cluster: Cluster, direction: str) -> None:
        self.cluster = cluster
        sides = cluster.implementation, cluster.peer
        self.client, self.worker = sides if direction == TO_CELERY else reversed(sides)
        self.note = cluster.steps.append

    def ask(self, side: Side, role: str, op: str, **fields: Any) -> Fields:
        self.cluster.adapter(side, role).request(op, **fields)
        return self._reply(side, role, op)

    def _reply(self, side: Side, role: str, op: str) -> Fields:
        try:
            reply = self.cluster.adapter(side, role).reply()
        except AssertionError as error:
            raise Mismatch(f"{side.role(role)} did not answer `{op}`: the suite {error}") from None
        if "error" in reply:
            raise Mismatch(f"{side.role(role)} refused `{op}`, and said: {reply['error']}")
        return reply

    def until(
        self,
        condition: Callable[[], T | None],
        problem: str,
        on: Side | None = None,
        *,
        starting: bool = False,
    ) -> T:
        """Polls the condition. It gives up on a timeout, or when that side's worker exits."""
        worker = self.cluster.adapter(on or self.worker, "worker")
        try:
            return worker.until(condition, problem, starting=starting)
        except Mismatch:
            raise
        except AssertionError:
            if (status := worker.exit_status) is not None:
                raise Mismatch(f"{problem}: that worker exited with status {status}") from None
            timeout = worker.start_timeout if starting else worker.timeout
            raise Mismatch(f"{problem} within {timeout:g} s") from None

    def start_worker(self, side: Side) -> None:
        """Waits until the worker has run a task from Celery, which shows that it is consuming."""
        if self.cluster.has_started(side, "worker"):
            return
        self.cluster.adapter(side, "worker")
        task, peer, role = self.task(label="a first task"), self.cluster.peer, self.sending_role
        options = {"queue": side.queue}
        self.ask(peer, role, "send", task=PROBE_TASK, args=[task.token], options=options)
        self.note(f"{peer.role(role)} sent {task.label}")
        problem = f"{side.role('worker')} did not run {task.label} from {peer.role(role)}"
        self.until(lambda: task.runs, problem, side, starting=True)

    # Tasks

    @property
    def sending_role(self) -> str:
        """Only the sender of a task can read its rpc result."""
        return "result-reader" if self.cluster.backend == "rpc" else "producer"

    @property
    def sender(self) -> Side:
        """For a result reader that has no producer, Celery sends the task."""
        can_send = self.sending_role in self.client.manifest.roles
        return self.client if can_send else self.cluster.peer

    def start_sender(self) -> None:
        """Checks that a plain task from the client gets through."""
        if not self.cluster.has_started(self.sender, self.sending_role):
            self.runs(self.send(label="a first task"))

    def task(self, *answers: Answer, label: str = "the task") -> Task:
        sender = self.sender.role(self.sending_role)
        self.cluster.tasks.append(Task(label, sender, answers or (returns(None),)))
        return self.cluster.tasks[-1]

    def send(
        self,
        *answers: Answer,
        label: str = "the task",
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = {},
        name: str = PROBE_TASK,
        **options: Any,
    ) -> Task:
        """The client sends a task. With `kwargs=None`, its caller gives no keyword arguments."""
        task = self.task(*answers, label=label)
        call: dict[str, Any] = {"args": [task.token, *args]}
        if kwargs is not None:
            call["kwargs"] = kwargs
        sent = f"{task.sender} sent {label} with the arguments "
        sent += " and ".join(map(show, call.values()))
        self.note(f"{sent}, and the options {show(options)}" if options else sent)
        if self.sender is self.worker:
            options["queue"] = self.worker.queue
        reply = self.ask(self.sender, self.sending_role, "send", task=name, options=options, **call)
        task.id = reply["id"]
        return task

    def runs(self, task: Task, times: int = 1, on: Side | None = None) -> Run:
        """Waits for that run of the task, which has to be on that side's worker."""
        worker = (on or self.worker).role("worker")
        problem = f"{worker} did not run {task.label} from {task.sender}"
        problem += f" {times} times" if times > 1 else ""
        run = self.until(lambda: task.runs[times - 1 :], problem, on)[0]
        expect(run.worker == worker, f"{task.label} was for {worker}, but {run.worker} ran it")
        return run

    def is_given(
        self, task: Task, run: Run, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> None:
        wanted = f"{show(args)} and {show(kwargs or {})}"
        seen = f"{show(run.args)} and {show(run.call.report['kwargs'])}"
        expect(
            seen == wanted,
            f"{task.label} from {task.sender} had to run with the arguments {wanted}, "
            f"but {run.worker} ran it with {seen}",
        )

    def runs_only(self, task: Task, times: int) -> None:
        """Counts the task's runs once the worker has run a task that was sent afterwards."""
        self.runs(self.send(label="a later task"))
        if len(task.runs) > times:
            often = f" {len(task.runs)} times, not {times}" if times else ", which it must not"
            worker = task.runs[-1].worker
            raise Mismatch(f"{task.sender} sent {task.label}, and {worker} ran it{often}")

    def release(self, task: Task, answer: Answer) -> None:
        """Ends the run that the suite is holding."""
        self.note(f"the suite let {task.label} go on. {describe(answer)}")
        task.runs[-1].call.answer(answer)

    # Results

    def start_waiting(self, task: Task) -> None:
        expect(task.id, f"{task.sender} gave no id for {task.label}")
        reader = self.cluster.adapter(self.client, "result-reader")
        # Less than the suite waits for the answer, so that the reader's own timeout is seen.
        reader.request("wait", id=task.id, timeout=reader.timeout * 0.75)
        self.note(f"{self.client.role('result-reader')} began to wait for {task.label} ({task.id})")

    def gets_value(self, task: Task, value: Any, *, is_waiting: bool = False) -> None:
        if not is_waiting:
            self.start_waiting(task)
        outcome = self._reply(self.client, "result-reader", "wait")
        if "value" not in outcome or show(outcome["value"]) != show(value):
            raise self._wrong_outcome(task, f"the value {show(value)}", outcome)

    def gets_error(self, task: Task, text: str = "") -> None:
        """The reader reports an error that has this text in its type or its message."""
        self.start_waiting(task)
        outcome = self._reply(self.client, "result-reader", "wait")
        error = outcome.get("exception")
        if not error or text not in f"{error['type']} {error['message']}":
            wanted = f"an error that says {show(text)}" if text else "an error"
            raise self._wrong_outcome(task, wanted, outcome)

    def _wrong_outcome(self, task: Task, wanted: str, outcome: Fields) -> Mismatch:
        if "value" in outcome:
            seen = f"the value {show(outcome['value'])}"
        elif error := outcome.get("exception"):
            seen = f"the error {error['type']}: {error['message']}"
        else:
            seen = "nothing before its timeout"
        worker = task.runs[-1].worker if task.runs else self.worker.role("worker")
        reader = self.client.role("result-reader")
        return Mismatch(f"{worker} had to end {task.label} with {wanted}, but {reader} got {seen}")
