"""A probe for each side's worker, so that a case can tell which worker ran a task."""

import threading
from dataclasses import dataclass, field
from typing import Any

from celery_conform.cases.samples import exactly as show
from celery_conform.drivers.probe import Answer, Call, Probe, raises
from celery_conform.wire.messages import new_id, read_json


@dataclass
class Run:
    """One run of a task. `args` are all its positional arguments, the token included."""

    worker: str
    args: list[Any]
    call: Call


@dataclass
class Task:
    """A task of a case, with an answer for each run. The last answer repeats."""

    label: str
    sender: str
    answers: tuple[Answer, ...]
    token: str = field(default_factory=lambda: f"token-{new_id()[:13]}")
    id: str | None = None
    runs: list[Run] = field(default_factory=list)


class SideProbe(Probe):
    """Finds a task's token among all its arguments, since a workflow puts values in front."""

    # Both sides' probes can be told of the same task.
    _runs_lock = threading.Lock()

    def __init__(self, worker: str, tasks: list[Task], steps: list[str]) -> None:
        self._worker, self._tasks, self._steps = worker, tasks, steps
        super().__init__()

    def record(self, body: bytes) -> Call:
        call = Call(read_json(body))
        args = [call.report["token"], *call.report["args"]]
        task = next((each for each in self._tasks if each.token in args), None)
        seen = f"with the arguments {show(args)} and {show(call.report['kwargs'])}"
        if task is None:
            self._steps.append(f"{self._worker} ran a task that has no known token, {seen}")
            call.answer(raises("the suite sent no such token"))
            return call
        with self._runs_lock:
            answer = task.answers[min(len(task.runs), len(task.answers) - 1)]
            self._steps.append(f"{self._worker} ran {task.label} {seen}. {describe(answer)}")
            task.runs.append(Run(self._worker, args, call))
        call.answer(answer)
        return call


def describe(answer: Answer) -> str:
    match answer["do"]:
        case "return":
            return f"It returned {show(answer['value'])}"
        case "raise":
            return f"It raised the error {show(answer['message'])}"
        case "retry":
            return f"It asked for a retry in {answer['countdown']:g} s"
    return "The suite kept it running"
