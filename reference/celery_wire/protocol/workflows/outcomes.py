"""The ways in which a task ends, and what must then be stored and sent.

This is where a workflow moves on, and where failure travels along it (spec chapter 12).
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs

from celery_wire.errors import (
    CeleryWireError,
    ChordError,
    ConfigurationError,
    DecodeError,
    EncodeError,
    TaskRevokedError,
)
from celery_wire.protocol import encoding, results
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.exceptions import read_exception, write_exception, write_failure
from celery_wire.protocol.headers import FAILURE_HEADER
from celery_wire.protocol.options import MessageBuilder
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import SignatureFields, TaskMessage
from celery_wire.protocol.text import brief, shorten
from celery_wire.protocol.workflows import steps
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.publish_plan import PublishPlan, derived_ids
from celery_wire.protocol.workflows.steps import GroupNode, Steps, TaskNode

T = TypeVar("T")

# The errors that a malformed signature from a peer can cause.
BAD_SIGNATURE = (CeleryWireError, ValueError, TypeError, AttributeError, RecursionError)
# For the failure in an errback's header. RabbitMQ allows about 128 KiB for all headers.
_FAILURE_HEADER_LIMITS = Limits(size=2**16)
# The bytes that one of a result's `children` takes, rounded up.
_CHILD_SIZE = 64


class Outcome(Struct, frozen=True):
    """What a pool process reports when a task ends. It holds none of the task's own objects."""

    kind: Literal[
        "succeeded", "failed", "retried", "ignored", "rejected", "requeued", "died", "malformed"
    ]
    effects: Effects = Effects()
    # The value or the exception, for people.
    summary: str = ""
    traceback: str | None = None
    runtime: float = 0.0
    # Why the body of a malformed message cannot be read.
    error: CeleryWireError | None = None
    # For a Celery app's Request class: the exception, pickled. Only a child process opens it.
    exception_info: bytes = b""


class Outcomes(Struct, frozen=True):
    """Works out the effects of each kind of outcome, for one app."""

    policies: Mapping[str, Policy]
    message_builder: MessageBuilder
    # None if there is no result backend.
    serializer: str | None
    has_chords: bool
    # The names of the headers that pass from a task to the steps that follow it.
    inherited_headers: Collection[str] = ()

    def succeeded(
        self, task: TaskMessage, value: Any, now: float, children: Sequence[str] = ()
    ) -> Effects:
        """Raises if the value cannot be stored, or what follows cannot be sent."""
        effects = self.successors(task, value, now)
        children = [*children, *(str(send.message.correlation_id) for send in effects.sends)]
        records = self.records(task, results.SUCCESS, value, now, children=children)
        return structs.replace(effects, records=records)

    def successors(self, task: TaskMessage, value: Any, now: float, again: bool = False) -> Effects:
        """With `again`, they may have been sent before, and are marked redelivered (FLOW-050)."""
        if not (task.callbacks or task.chain or task.chord):
            return Effects()
        flows = [*([callback] for callback in task.callbacks or ()), (task.chain or [])[::-1]]
        plan = self._plan(task, now, again)
        new_id = derived_ids(task.id, task.replaced_task_nesting, "successors")
        for flow in map(steps.read_steps, flows):
            steps.feed(flow, [value])
            plan.add(steps.normalize(flow, new_id))
        return self._effects(plan, again) + self._part(task, results.SUCCESS, value, again)

    def failed(
        self,
        task: TaskMessage,
        error: BaseException,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> Effects:
        value = write_exception(error, self.serializer or "json")
        effects = self._unsuccessful(task, results.FAILURE, value, now, traceback, children)
        return effects + self._errbacks(task, error, now, traceback)

    def revoked(self, task: TaskMessage, error: BaseException, now: float) -> Effects:
        return self._unsuccessful(task, results.REVOKED, write_exception(error), now)

    def revoked_elsewhere(self, task_id: str, now: float) -> tuple[Record, ...]:
        value = write_exception(TaskRevokedError("revoked"))
        return self.records(TaskMessage(id=task_id, name=""), results.REVOKED, value, now)

    def retried(
        self, task: TaskMessage, error: BaseException, now: float, traceback: str, attempt: Send
    ) -> Effects:
        value = write_exception(error, self.serializer or "json")
        return Effects(self.records(task, results.RETRY, value, now, traceback), sends=(attempt,))

    def replaced(self, task: TaskMessage, signature: SignatureFields, now: float) -> Effects:
        """The signature's last step takes over the task's id, and all that waits for the task."""
        flow = steps.read_steps([signature])
        if not flow:
            raise ConfigurationError("a task cannot be replaced by an empty chain")
        if isinstance(flow[-1], GroupNode):
            flow.append(steps.accumulator())
        last = flow[-1]
        assert isinstance(last, TaskNode)
        steps.apply_to_whole(flow, {"link": task.callbacks, "link_error": task.errbacks})
        last.options |= {"task_id": task.id, "reply_to": task.reply_to, "chord": task.chord}
        last.options |= {"group_id": task.group_id, "group_index": task.group_index}
        last.options.setdefault("ignore_result", task.ignore_result)
        for call in steps.all_calls(flow):
            stamped = list({*task.stamps, *call.options.get("stamped_headers", ())})
            call.options = {**task.stamps, **call.options, "stamped_headers": stamped}
            call.options["replaced_task_nesting"] = task.replaced_task_nesting + 1
        flow += steps.read_steps((task.chain or [])[::-1])
        plan = self._plan(task, now)
        plan.add(steps.normalize(flow, derived_ids(task.id, task.replaced_task_nesting)))
        return self._effects(plan)

    def chord_complete(self, part: ChordPart, claim: ChordClaim, now: float) -> Effects:
        """Send the body, or fail it if a member did not succeed."""
        try:
            parts = claim.read_parts()
        except DecodeError as unreadable:
            parts = [Result(part.group_id, results.FAILURE, write_exception(unreadable))]
        for member in _leaves(parts):
            if member.status != results.SUCCESS:
                cause = read_exception(member.value)
                error = ChordError(f"Dependency {member.task_id} raised {brief(cause)}")
                return self.chord_failed(part, error, now, cause)
        parent = TaskMessage(
            id=part.task_id, name="", root_id=part.root_id, custom_headers=part.headers
        )
        plan = self._plan(parent, now, part.redelivered)
        try:
            flow = steps.read_steps([_body_of(part)])
            steps.feed(flow, [_values(parts)])
            plan.add(steps.normalize(flow, derived_ids(part.group_id, "body")))
            return self._effects(plan, part.redelivered)
        except BAD_SIGNATURE as error:
            return self.chord_failed(part, ChordError(f"Callback error: {brief(error)}"), now)

    def chord_failed(
        self, part: ChordPart, error: Exception, now: float, cause: Exception | None = None
    ) -> Effects:
        """A body that is a group gets the member's own exception, `cause` (FLOW-030, FLOW-063)."""
        effects = Effects()
        with suppress(*BAD_SIGNATURE):
            body = _body_of(part)
            flow = steps.normalize(steps.salvage_steps([body]), derived_ids(part.group_id, "body"))
            is_group, length = body.get("subtask_type") == "group", 1
            match flow:  # Our producer puts an accumulator in front of a body that is a group.
                case [TaskNode(name=steps.ACCUMULATE), GroupNode()]:
                    is_group, length = True, 2
            first = cause if cause is not None and is_group else error
            for some, failure in (flow[:length], first), (flow[length:], error):
                value = write_exception(failure, self.serializer or "json")
                effects += self._never_run(some, part.root_id, results.FAILURE, value, now, None)
            # Celery copies a chord's errbacks to the chords in its header (FLOW-031).
            of_outer_chord = _errbacks_of_outer_chord(flow)
            for call in steps.catching_calls(flow):
                linked = listed(call.options.get("link_error") or [])
                call.options["link_error"] = [e for e in linked if e not in of_outer_chord]
                effects += self._errbacks(_as_task(call, part.root_id), first, now, None)
        return effects

    def records(
        self,
        task: TaskMessage,
        status: str,
        value: Any,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> tuple[Record, ...]:
        if self.serializer is None or self._ignores_result(task):
            return ()
        serializer, done = self.serializer, results.date_done(status, now)
        # That a task has sent too many others to list is no reason to fail it.
        are_listed = len(children) * _CHILD_SIZE <= self.message_builder.limits.size
        saved = [[[child, None], None] for child in children] if are_listed else []

        def write(value: Any, traceback: str | None, limits: Limits | None) -> Record:
            result = Result(
                task.id, status, value, traceback, saved, done, task.parent_id, task.group_id
            )
            return results.write_result(
                result, serializer, task.reply_to, task.correlation_id, limits
            )

        return (self._within_limits(write, status, value, traceback),)

    def _within_limits(
        self,
        write: Callable[[Any, str | None, Limits | None], T],
        status: str,
        value: Any,
        traceback: str | None = None,
    ) -> T:
        """A value that its reader would refuse raises EncodeError. A failure is cut instead."""
        if status in results.EXCEPTION_STATES:
            return write_failure(write, value, traceback, self.message_builder.limits)
        return write(value, traceback, self.message_builder.limits)

    def _unsuccessful(
        self,
        task: TaskMessage,
        status: str,
        value: Any,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> Effects:
        effects = Effects(self.records(task, status, value, now, traceback, children))
        effects += self._part(task, status, value)
        with suppress(*BAD_SIGNATURE):
            new_id = derived_ids(task.id, task.replaced_task_nesting, "never")
            flow = steps.normalize(steps.salvage_steps((task.chain or [])[::-1]), new_id)
            effects += self._never_run(flow, task.root_id or task.id, status, value, now, traceback)
        return effects

    def _never_run(
        self, flow: Steps, root_id: str, status: str, value: Any, now: float, traceback: str | None
    ) -> Effects:
        """Every step takes the state, so that no caller and no chord waits for it."""
        tasks = [_as_task(call, root_id) for call in steps.all_calls(flow)]
        return Effects(
            tuple(r for task in tasks for r in self.records(task, status, value, now, traceback)),
            parts=tuple(part for task in tasks for part in self._part(task, status, value).parts),
        )

    def _errbacks(
        self, task: TaskMessage, error: BaseException, now: float, traceback: str | None
    ) -> Effects:
        effects = Effects()
        new_id = derived_ids(task.id, task.replaced_task_nesting, "errbacks")
        for errback in task.errbacks or ():
            with suppress(*BAD_SIGNATURE):
                flow = steps.read_steps([errback])
                for call in steps.first_calls(flow):
                    if (policy := self.policies.get(call.name)) and _takes_failure(policy, call):
                        call.options["headers"] = {FAILURE_HEADER: _as_header(error, traceback)}
                steps.feed(flow, [task.id])
                plan = self._plan(task, now)
                plan.add(steps.normalize(flow, new_id))
                effects += self._effects(plan)
        return effects

    def _part(self, task: TaskMessage, status: str, value: Any, again: bool = False) -> Effects:
        if not (task.chord and task.group_id and self.serializer and self.has_chords):
            return Effects()
        serializer = self.serializer

        def write(value: Any, _: str | None, limits: Limits | None) -> bytes:
            try:
                return encoding.dumps([1, task.id, status, value], serializer, limits)
            except EncodeError as error:
                raise EncodeError(f"the result {error}") from None

        payload = self._within_limits(write, status, value)
        root_id = task.root_id or task.id
        body = encoding.dumps(task.chord, task.serializer)
        part = ChordPart(
            task.group_id, task.group_index, task.id, payload, body, task.serializer, root_id, again
        )
        return Effects(parts=(structs.replace(part, headers=self._inherited(task)),))

    def _inherited(self, task: TaskMessage) -> dict[str, Any]:
        headers = task.custom_headers
        return {name: headers[name] for name in self.inherited_headers if name in headers}

    def _plan(self, parent: TaskMessage, now: float, again: bool = False) -> PublishPlan:
        fields: dict[str, Any] = {"parent_id": parent.id, "root_id": parent.root_id or parent.id}
        fields["custom_headers"] = self._inherited(parent)
        if again:
            fields["custom_headers"] |= {"redelivered": True}
        return PublishPlan(self.message_builder, now, fields)

    def _effects(self, plan: PublishPlan, again: bool = False) -> Effects:
        if plan.sizes and not self.has_chords:
            raise ConfigurationError(
                "a chord needs a Redis result backend, and this worker has none"
            )
        return Effects(sizes=tuple(plan.sizes), sends=tuple(plan.sends), again=again)

    def _ignores_result(self, task: TaskMessage) -> bool:
        if task.ignore_result is not None:
            return task.ignore_result
        return task.name in self.policies and self.policies[task.name].ignore_result


def _as_task(call: TaskNode, root_id: str) -> TaskMessage:
    def option(name: str, kind: type) -> Any:
        """A value of another type would make the backend refuse every attempt to join."""
        value = call.options.get(name)
        return value if type(value) is kind else None

    index = option("group_index", int)
    return TaskMessage(
        id=str(call.options["task_id"]),
        name=call.name,
        root_id=root_id,
        group_id=option("group_id", str),
        group_index=index if index is not None and 0 <= index < 2**31 else None,
        chord=option("chord", dict),
        errbacks=listed(call.options.get("link_error") or []),
        ignore_result=option("ignore_result", bool),
        reply_to=option("reply_to", str),
    )


def _errbacks_of_outer_chord(flow: Steps) -> list[SignatureFields]:
    """Those that are sent when the chord fails that this flow is a member of."""
    match flow:
        case [*_, TaskNode(options={"group_id": str(), "chord": {"options": {"link_error": e}}})]:
            return listed(e or [])
    return []


def _as_header(error: BaseException, traceback: str | None) -> str:
    def write(record: Any, traceback: str | None, limits: Limits | None) -> str:
        return encoding.dumps([record, traceback], "json", limits).decode()

    cut = traceback and shorten(traceback, 20_000)
    return write_failure(write, write_exception(error), cut or None, _FAILURE_HEADER_LIMITS)


def _takes_failure(policy: Policy, errback: TaskNode) -> bool:
    """Whether an errback gets (request, exc, traceback) in place of the failed task's id."""

    def takes(count: int) -> bool:
        try:
            arguments = (*range(count), *errback.args)
            return bool(policy.parameters and policy.parameters.bind(*arguments, **errback.kwargs))
        except TypeError:
            return False

    return not errback.immutable and takes(3) and not (policy.bound and takes(1))


def _body_of(part: ChordPart) -> Any:
    return encoding.SERIALIZERS[part.serializer].loads(part.body)


def _leaves(parts: list[Any]) -> Iterator[Result]:
    for part in parts:
        yield from _leaves(part) if isinstance(part, list) else [part]


def _values(parts: list[Any]) -> list[Any]:
    return [_values(part) if isinstance(part, list) else part.value for part in parts]
