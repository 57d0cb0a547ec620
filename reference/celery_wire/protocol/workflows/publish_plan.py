"""The messages that start a list of steps. They carry the later steps inside them."""

import itertools
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.options import MessageBuilder
from celery_wire.protocol.routing import DESTINATION_OPTIONS, Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.times import parse_time
from celery_wire.protocol.workflows.chords import ChordSize
from celery_wire.protocol.workflows.steps import (
    ACCUMULATE,
    GroupNode,
    Steps,
    TaskNode,
    all_calls,
    write_call,
    write_steps,
)

_ID_NAMESPACE = uuid.UUID("0c6f3c1e-5d0b-4c7e-9a52-3f1f6d2b8e44")


def derived_ids(*seed: object) -> Callable[[], str]:
    """A generator of ids that repeats for the same seed.

    If a step is sent twice, both messages then have the same id, and one is seen as a duplicate.
    """
    numbers = itertools.count()
    return lambda: str(uuid.uuid5(_ID_NAMESPACE, ascii((*seed, next(numbers)))))


class PublishPlan(Struct):
    """What starts a workflow: first store `sizes`, then publish `sends` (FLOW-023)."""

    message_builder: MessageBuilder
    now: float
    # What every message gets, such as `parent_id` and `root_id`.
    fields: dict[str, Any] = {}
    sizes: list[ChordSize] = []
    sends: list[Send] = []
    tasks: list[TaskMessage] = []

    def add(self, steps: Steps) -> None:
        """Add the messages that start these steps, which must be normalized.

        A chain sends its first step, with the others in reverse order (FLOW-009, FLOW-012). A group
        sends every member, with the group's id and its own position (FLOW-015, FLOW-016).
        """
        self._route_accumulators(steps)
        self._start(steps)

    def _route_accumulators(self, steps: Steps) -> None:
        """Each goes where a task beside it goes, since the default queue may have no worker."""
        for index, step in enumerate(steps):
            if isinstance(step, GroupNode):
                for member in step.members:
                    self._route_accumulators(member)
            elif step.name == ACCUMULATE and not self._destination(step):
                beside = [*all_calls(steps[max(index - 1, 0) : index])][-1:]
                for call in beside or itertools.islice(all_calls(steps[index + 1 :]), 1):
                    step.options |= self._destination(call)

    def _destination(self, call: TaskNode) -> dict[str, Any]:
        options = self.message_builder.options_for(call.name, call.options)
        given = {name: options[name] for name in DESTINATION_OPTIONS if name in options}
        return {name: getattr(value, "name", value) for name, value in given.items()}

    def _start(self, steps: Steps) -> None:
        match steps:
            case [TaskNode() as call, *rest]:
                self._send(call, write_steps(rest)[::-1] or None)
            case [GroupNode() as header, TaskNode() as body, *rest]:
                self._start_chord(header, body, rest)
            case [GroupNode() as group]:
                for index, member in enumerate(group.members):
                    if isinstance(last := member[-1], TaskNode):
                        last.options = {"group_id": group.id, "group_index": index} | last.options
                    self._start(member)

    def _start_chord(self, header: GroupNode, body: TaskNode, rest: Steps) -> None:
        """Send the header as a group whose members carry the body (FLOW-022, FLOW-034)."""
        signature = write_call(body)
        if rest:
            signature["options"]["chain"] = write_steps(rest)[::-1]
        first = len(self.tasks)
        for index, member in enumerate(header.members):
            last = member[-1]
            assert isinstance(last, TaskNode)
            last.options |= {"group_id": header.id, "group_index": index, "chord": signature}
            self._start(member)
        etas = [task.eta.timestamp() for task in self.tasks[first:] if task.eta]
        delay = max([self.now, *etas]) - self.now
        self.sizes.append(ChordSize(str(header.id), len(header.members), delay))

    def _send(self, call: TaskNode, chain: list[dict[str, Any]] | None) -> None:
        """Turn a signature's options into a message's fields (FLOW-003, FLOW-008, FLOW-017)."""
        options = {name: _lenient(name, value) for name, value in call.options.items()}
        fields = {
            **self.fields,
            "group_id": options.get("group_id"),
            "group_index": options.get("group_index"),
            "chord": options.get("chord"),
            "chain": chain,
            "callbacks": listed(options.get("link") or []) or None,
            "errbacks": listed(options.get("link_error") or []) or None,
            "stamps": stamps_of(call),
            "replaced_task_nesting": options.get("replaced_task_nesting", 0),
        }
        calls = [(options["task_id"], call.args, call.kwargs)]
        [(task, send)] = self.message_builder.build_many(
            call.name, calls, options, self.now, **fields
        )
        self.tasks.append(task)
        self.sends.append(send)


def stamps_of(call: TaskNode) -> dict[str, Any]:
    """The options that `stamped_headers` names as stamps (FLOW-043)."""
    names = listed(call.options.get("stamped_headers") or [])
    return {name: call.options[name] for name in map(str, names) if name in call.options}


def _lenient(name: str, value: Any) -> Any:
    """Convert an option from a form that Celery writes, but that our own API refuses."""
    if name in ("eta", "expires") and isinstance(value, str):
        return parse_time(value)
    if name in ("eta", "expires") and isinstance(value, datetime) and not value.tzinfo:
        return value.replace(tzinfo=UTC)
    if name in ("queue", "exchange") and isinstance(value, dict):
        return value.get("name")
    return value or None if name in ("time_limit", "soft_time_limit") else value
