"""An adapter in each role, with its namespace on the broker: what the cases talk to."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from celery_conform.adapter import STEP_SECONDS, Adapter
from celery_conform.messages import Fields, Message, new_id, task_message, task_message_v1
from celery_conform.probe import Answer, Call, Probe, Script, returns
from celery_conform.wire import RedisWire, ResultStore, Wire
from celery_conform.wire.quarantine import Kept, take_quarantined
from celery_conform.wire.redis import wrap

PROBE_TASK = "conform.probe"
FINISHED = ("SUCCESS", "FAILURE", "REVOKED")
# Celery on RabbitMQ can swallow an error that comes in its first second.
SETTLE_SECONDS = 1.5
GRACE_SECONDS = 0.5
# For what takes a moment if it happens at all, and where a failure has no other sign.
SOON_SECONDS = 6


@dataclass
class Actor:
    adapter: Adapter
    wire: Wire
    result_store: ResultStore | None
    probe: Probe
    settings: dict[str, Any]

    @property
    def queue(self) -> str:
        return str(self.settings["queue"])

    @property
    def results(self) -> ResultStore:
        if self.result_store is None:
            raise RuntimeError('the case did not ask for results="redis"')
        return self.result_store

    def warm_up(self) -> None:
        """Called once, when the adapter has said that it is ready."""

    def check_again(self) -> None:
        """Called when a case has passed so far."""

    def clear(self) -> None:
        """Called between cases that share the adapter."""
        self.wire.traffic.clear()

    def take(self, queue: str | None = None) -> Message:
        name = queue or self.queue
        return self.adapter.until(lambda: self.wire.take(name), f"a message in the queue {name!r}")


class Producer(Actor):
    def submit(self, *args: Any, kwargs: Mapping[str, Any] | None = None, **options: Any) -> str:
        """Has the library send a task, and gives the id that the library reports."""
        reply = self.try_to_submit(*args, kwargs=kwargs, **options)
        if "error" in reply:
            raise AssertionError(f"the task to be sent, but the library said: {reply['error']}")
        return str(reply["id"])

    def try_to_submit(
        self, *args: Any, kwargs: Mapping[str, Any] | None = None, **options: Any
    ) -> Fields:
        given = {"args": args or None, "kwargs": kwargs}
        fields = {name: value for name, value in given.items() if value is not None}
        return self.adapter.ask("send", task=PROBE_TASK, options=options, **fields)

    def send(self, *args: Any, **options: Any) -> Message:
        """Has the library send a task, and takes it from the queue."""
        if queue := options.get("queue"):
            self.wire.declare(queue)
        self.submit(*args, **options)
        return self.take(queue)

    def clear(self) -> None:
        while self.wire.waiting(self.queue):
            self.wire.take(self.queue)
        super().clear()


class ResultReader(Producer):
    def start_waiting(self, id: str, timeout: float | None = None) -> None:
        self.adapter.request("wait", id=id, timeout=timeout or self.adapter.timeout)

    def wait(self, id: str, timeout: float | None = None) -> Fields:
        self.start_waiting(id, timeout)
        return self.adapter.reply()


@dataclass
class Task:
    """A message for the probe task. Unless told otherwise, it returns the random `value`."""

    worker: "Worker"
    id: str
    value: str
    script: Script
    message: Message

    @property
    def tag(self) -> str:
        return str(self.message.properties["delivery_tag"])

    @property
    def calls(self) -> list[Call]:
        return self.script.calls

    def send(self, queue: str | None = None) -> "Task":
        self.worker.wire.publish(queue or self.worker.queue, self.message)
        return self

    def runs(self, times: int = 1, within: float = STEP_SECONDS) -> Call:
        """Waits for that many reports from the task, and gives the last of them."""
        what = f"the task {self.id} to run" + (f" {times} times" if times > 1 else "")
        return self.worker.adapter.until(lambda: self.calls[times - 1 :], what, within=within)[0]

    def runs_no_more_than(self, times: int) -> None:
        """Checks behind a task sent after this one, and again when the case ends."""
        self.worker.limits.append((self, times))
        self.worker.check_again()

    def never_runs(self) -> None:
        self.runs_no_more_than(0)

    def result(self, *states: str) -> Fields:
        """Waits until Redis holds one of these states; by default, any final one."""
        wanted = states or FINISHED

        def stored() -> Fields | None:
            record = self.worker.results.read(self.id)
            return record if record is not None and record["status"] in wanted else None

        return self.worker.adapter.until(stored, f"{' or '.join(wanted)} for the task {self.id}")

    def is_quarantined(self) -> Kept:
        return self.worker.quarantines(self.original)

    @property
    def original(self) -> bytes:
        """What quarantine has to keep: on Redis the list element, and on RabbitMQ the body."""
        if isinstance(self.worker.wire, RedisWire):
            return json.dumps(wrap(self.message, self.worker.queue)).encode()
        return self.message.body


@dataclass
class Worker(Actor):
    tasks: list[Task] = field(default_factory=list)
    limits: list[tuple[Task, int]] = field(default_factory=list)
    first_ran_at: float = 0
    quarantine: list[Kept] = field(default_factory=list)

    def prepare(
        self,
        *answers: Answer,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        name: str = PROBE_TASK,
        protocol: int = 2,
        task_id: str | None = None,
        **fields: Any,
    ) -> Task:
        """A task yet to be sent. `fields` are headers, or in protocol 1 fields of the body."""
        id, value = task_id or new_id(), f"value-{new_id()}"
        script = self.probe.script(*(answers or [returns(value)]))
        args = [script.token, *args]
        if protocol == 1:
            message = task_message_v1(name, id, args, **{"kwargs": kwargs or {}, **fields})
        else:
            message = task_message(name, id, args, kwargs or {}, **fields)
        self.tasks.append(Task(self, id, value, script, message))
        return self.tasks[-1]

    def send(self, *answers: Answer, **options: Any) -> Task:
        return self.prepare(*answers, **options).send()

    def catch_up(self) -> None:
        """With one process, all that was sent before has been dealt with when this returns."""
        self.send().runs()

    def warm_up(self) -> None:
        self.consumes(self.queue)
        task = self.send()
        self.adapter.until(lambda: task.calls, "the worker to run its first task", starting=True)
        self.first_ran_at = time.monotonic()

    def consumes(self, queue: str) -> None:
        what = f"the worker to consume from {queue!r}"
        self.adapter.until(lambda: self.wire.is_consumed(queue), what, starting=True)

    def settle(self) -> None:
        if not isinstance(self.wire, RedisWire):
            time.sleep(max(0, self.first_ran_at + SETTLE_SECONDS - time.monotonic()))

    def give_time(self) -> None:
        """Time to do wrong, where no event marks the chance as gone. Never needed for a pass."""
        time.sleep(GRACE_SECONDS)

    def exits(self) -> None:
        self.adapter.until(lambda: self.adapter.exit_status is not None, "the worker to exit")
        self.kill()

    def kill(self) -> None:
        """SIGKILL. Waits for RabbitMQ to notice; beside other workers use `adapter.kill`."""
        self.adapter.kill()
        if not isinstance(self.wire, RedisWire):
            self.adapter.until(
                lambda: not self.wire.is_consumed(self.queue),
                "the dead worker's consumer to go",
                outlives_adapter=True,
            )

    def start_again(self) -> None:
        """A new process with the same settings, after `kill` or `exits`."""
        self.adapter.start()
        self.adapter.wait_until_ready()
        self.consumes(self.queue)

    def quarantines(self, original: bytes) -> Kept:
        def kept() -> Kept | None:
            self.quarantine += take_quarantined(self.wire, self.queue)
            return next((each for each in self.quarantine if each.original == original), None)

        return self.adapter.until(kept, f"{original[:200]!r} in quarantine", within=SOON_SECONDS)

    def has_settled(self, *tasks: Task) -> None:
        self.catch_up()
        self.catch_up()  # A late acknowledgement may follow the start of the next task.
        self._expect_on_broker(tasks, present=False)

    def has_not_settled(self, *tasks: Task) -> None:
        self.give_time()
        self._expect_on_broker(tasks, present=True)

    def _expect_on_broker(self, tasks: Sequence[Task], present: bool) -> None:
        """RabbitMQ shows a claim only by giving it back, so there this kills the worker."""
        wire, what = self.wire, "queued or claimed" if present else "neither queued nor claimed"
        if isinstance(wire, RedisWire):
            self.adapter.until(
                lambda: all(wire.has(self.queue, task.tag) == present for task in tasks),
                f"the messages to be {what}",
                outlives_adapter=True,
            )
            return
        self.kill()
        returned = iter(lambda: wire.take(self.queue), None)
        ids = {message.properties.get("correlation_id") for message in returned}
        if wrong := [task.id for task in tasks if (task.id in ids) != present]:
            raise AssertionError(f"the messages of the tasks {wrong} to be {what}")

    def check_again(self) -> None:
        if self.limits and self.adapter.exit_status is None:
            self.catch_up()
        for task, times in self.limits:
            if len(task.calls) > times:
                raise AssertionError(
                    f"the task {task.id} to run at most {times} times, not {len(task.calls)}"
                )

    def clear(self) -> None:
        for task in self.tasks:
            task.script.answers = (returns(None),)
            for call in task.calls:
                if not call.answered.is_set():
                    call.answer(returns(None))
        self.tasks.clear()
        self.limits.clear()
        self.quarantine.clear()
        super().clear()
