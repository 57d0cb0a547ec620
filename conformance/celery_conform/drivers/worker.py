"""The driver for the worker role, and the tasks that a case sends through it."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from celery_conform.adapters.process import STEP_SECONDS
from celery_conform.drivers.base import PROBE_TASK, Driver
from celery_conform.drivers.probe import Answer, Call, Script, returns
from celery_conform.wire import RedisWire
from celery_conform.wire.messages import (
    ABSENT,
    FINISHED,
    Fields,
    Message,
    new_id,
    task_message,
    task_message_v1,
)
from celery_conform.wire.quarantine import QuarantinedMessage, read_quarantine
from celery_conform.wire.redis_envelope import wrap
from celery_conform.wire.replies import ReplyQueue
from celery_conform.wire.results import read_record

# Celery on RabbitMQ can ignore an error that occurs in its first second.
STARTUP_SECONDS = 1.5
GRACE_SECONDS = 0.5
# A shorter timeout, for something that happens quickly or never. Only the timeout shows a failure.
SOON_SECONDS = 6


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
        """Checks the count once a later task has run, and again when the case ends."""
        self.worker.limits.append((self, times))
        self.worker.check_again()

    def never_runs(self) -> None:
        self.runs_no_more_than(0)

    def result(self, *states: str) -> Fields:
        return self.worker.result(self.id, *states)

    @contextmanager
    def watch_states(self) -> Iterator[Callable[[], list[str]]]:
        """Polls for every state that the task's caller could have seen, even for a moment."""
        if self.worker.uses_rpc:
            yield lambda: [each["status"] for each in self.worker.reply_queue.records(self.id)]
            return
        store = self.worker.results
        with store.watch() as watch:

            def states() -> list[str]:
                commands = watch.commands(store.key(self.id))
                published = [read_record(each[2]) for each in commands if each[0] == b"PUBLISH"]
                return [each["status"] for each in [*published, store.read(self.id)] if each]

            yield states

    def is_own(self, message: Message) -> bool:
        """Whether it is this task's message or a copy of that. A retry has the same id."""
        sent = {} if self.message.headers is ABSENT else self.message.headers
        is_retry = message.headers.get("retries") not in (None, 0, sent.get("retries"))
        return message.properties.get("correlation_id") == self.id and not is_retry

    def is_quarantined(self) -> QuarantinedMessage:
        return self.worker.quarantines(self.original)

    @property
    def original(self) -> bytes:
        """What quarantine has to keep: on Redis the list element, and on RabbitMQ the body."""
        if isinstance(self.worker.wire, RedisWire):
            return json.dumps(wrap(self.message, self.worker.queue)).encode()
        return self.message.body


@dataclass
class Worker(Driver):
    """Publishes tasks for the implementation's worker, and observes them through the probe."""

    tasks: list[Task] = field(default_factory=list)
    limits: list[tuple[Task, int]] = field(default_factory=list)
    first_ran_at: float = 0
    quarantine: list[QuarantinedMessage] = field(default_factory=list)

    @cached_property
    def reply_queue(self) -> ReplyQueue:
        return ReplyQueue(self.wire)

    def record(self, id: str) -> Fields | None:
        """The result of a task so far, from whichever backend the worker has."""
        return (self.reply_queue if self.uses_rpc else self.results).read(id)

    def result(self, id: str, *states: str) -> Fields:
        """Waits until the task's result has one of these states; by default, any final one."""
        wanted = states or FINISHED

        def reported() -> Fields | None:
            record = self.record(id)
            return record if record is not None and record["status"] in wanted else None

        return self.adapter.until(reported, f"{' or '.join(wanted)} for the task {id}")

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
            # If the task were its own root, a worker could take the one id for the other.
            lineage = {"root_id": new_id(), "parent_id": new_id()}
            message = task_message(name, id, args, kwargs or {}, **lineage | fields)
        if self.uses_rpc:
            message.properties["reply_to"] = self.reply_queue.name
        self.tasks.append(Task(self, id, value, script, message))
        return self.tasks[-1]

    def send(self, *answers: Answer, **options: Any) -> Task:
        return self.prepare(*answers, **options).send()

    def catch_up(self) -> None:
        """Sends a task and waits for it to run.

        A worker with one process has by then handled every message that was sent earlier.
        """
        self.send().runs()

    def warm_up(self) -> None:
        self.consumes(self.queue)
        task = self.send()
        self.adapter.until(lambda: task.calls, "the worker to run its first task", starting=True)
        self.first_ran_at = time.monotonic()

    def consumes(self, queue: str) -> None:
        what = f"the worker to consume from {queue!r}"
        self.adapter.until(lambda: self.wire.is_consumed(queue), what, starting=True)

    def wait_past_startup(self) -> None:
        if not isinstance(self.wire, RedisWire):
            time.sleep(max(0, self.first_ran_at + STARTUP_SECONDS - time.monotonic()))

    def wait_briefly(self) -> None:
        """Gives a faulty worker time to misbehave, where no event shows that it can no longer.

        A conforming worker passes without this wait.
        """
        time.sleep(GRACE_SECONDS)

    def exits(self) -> None:
        self.adapter.until(lambda: self.adapter.exit_status is not None, "the worker to exit")
        self.kill()

    def kill(self) -> None:
        """Sends SIGKILL, and waits until the queue has no consumer on RabbitMQ.

        Use `adapter.kill` if other workers consume the same queue.
        """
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

    def quarantines(self, original: bytes) -> QuarantinedMessage:
        def kept() -> QuarantinedMessage | None:
            self.quarantine += read_quarantine(self.wire, self.queue)
            return next((each for each in self.quarantine if each.original == original), None)

        return self.adapter.until(kept, f"{original[:200]!r} in quarantine")

    def has_settled(self, *tasks: Task) -> None:
        self.catch_up()
        self.catch_up()  # A late acknowledgement may follow the start of the next task.
        if not isinstance(wire := self.wire, RedisWire):
            # The worker is about to be killed, so it gets the time that it has on Redis. What is
            # left after that can belong to an earlier case.
            with suppress(AssertionError):
                self.adapter.until(lambda: not wire.unsettled(self.queue), "an empty queue")
        self._expect_on_broker(tasks, present=False)

    def has_not_settled(self, *tasks: Task) -> None:
        self.wait_briefly()
        self._expect_on_broker(tasks, present=True)

    def _expect_on_broker(self, tasks: Sequence[Task], present: bool) -> None:
        """On RabbitMQ this kills the worker, since a claimed message shows only once requeued."""
        wire, what = self.wire, "queued or claimed" if present else "neither queued nor claimed"
        if isinstance(wire, RedisWire):
            self.adapter.until(
                lambda: all(wire.has(self.queue, task.tag) == present for task in tasks),
                f"the messages to be {what}",
                outlives_adapter=True,
            )
            return
        self.kill()
        returned = self.take_returned(self.queue, awaited=tasks if present else ())
        if wrong := [task.id for task in tasks if any(map(task.is_own, returned)) != present]:
            raise AssertionError(f"the messages of the tasks {wrong} to be {what}")

    def take_returned(self, queue: str, awaited: Sequence[Task]) -> list[Message]:
        """Empties the queue after the worker has exited, and gives the messages.

        RabbitMQ requeues a message only once it has noticed that the connection is closed, which
        can be after the consumer has gone. So this waits for the messages of the `awaited` tasks.
        """
        messages = list(iter(lambda: self.wire.take(queue), None))

        def are_back() -> bool:
            messages.extend(iter(lambda: self.wire.take(queue), None))
            ids = [message.headers.get("id") for message in messages]
            return all(task.id in ids for task in awaited)

        if isinstance(self.wire, RedisWire):
            return messages
        with suppress(AssertionError):  # The caller says which are missing.
            self.adapter.until(are_back, "a requeue", outlives_adapter=True, within=SOON_SECONDS)
        return messages

    def check_again(self) -> None:
        # A worker that has exited by itself runs nothing, and must not pass for that reason.
        if self.limits and not self.adapter.killed:
            self.catch_up()
        for task, times in self.limits:
            if len(task.calls) > times:
                raise AssertionError(
                    f"the task {task.id} to run at most {times} times, not {len(task.calls)}"
                )

    def release_all(self) -> None:
        """Lets every task of this case return, now or as soon as it runs."""
        for task in self.tasks:
            task.script.answers = (returns(None),)
            for call in task.calls:
                if not call.answered.is_set():
                    call.answer(returns(None))

    def clear(self) -> None:
        self.release_all()
        self.tasks.clear()
        self.limits.clear()
        self.quarantine.clear()
        super().clear()
