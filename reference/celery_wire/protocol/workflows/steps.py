"""Signatures (spec chapter 12), read as a list of steps and written back.

However a workflow is nested, it comes down to steps that follow each other. A step is a `TaskNode`,
which calls one task, or a `GroupNode`, whose members are lists of steps that run side by side. A
group followed by a task is a chord.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import InvalidTaskError
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.task import SignatureFields

# Every worker has this task. It returns the argument at `index`.
ACCUMULATE = "celery.accumulate"
# Each calls another task once for each item, and returns the list of the values.
MAP, STARMAP = "celery.map", "celery.starmap"

# The options by which the end of a signature reports to a group or a chord.
MEMBERSHIP = ("group_id", "group_index", "chord")
_NOT_PASSED_ON = frozenset((*MEMBERSHIP, "task_id", "link", "link_error", "chain"))


class TaskNode(Struct):
    """A step that calls one task."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    immutable: bool = False
    # True if it was added only to gather a group's results. The caller is then given the group's
    # result in its place.
    implied: bool = False


class GroupNode(Struct):
    """A step whose members run in parallel. Each member is a list of steps."""

    id: str | None
    members: list[list["TaskNode | GroupNode"]]


Steps = list[TaskNode | GroupNode]


class _Fields(Struct):
    """A signature on the wire. Optional keys can be absent, and others are ignored (FLOW-004)."""

    task: str
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    options: dict[str, Any] | None = None
    subtask_type: str | None = None
    immutable: bool | None = False


def read_steps(signatures: Sequence[Any]) -> Steps:
    """The steps of these signatures, one after the other. Raises InvalidTaskError."""
    return [step for signature in signatures for step in _read(signature)]


def salvage_steps(signatures: Sequence[Any]) -> Steps:
    """Like `read_steps`, for steps that will never run and only need a stored outcome.

    Of a signature that cannot be read, the options are kept, since they hold its id.
    """
    salvaged: Steps = []
    for signature in signatures:
        try:
            salvaged += _read(signature)
        except InvalidTaskError:
            if isinstance(options := signature.get("options"), dict):
                salvaged.append(TaskNode("", [], {}, dict(options)))
    return salvaged


def _read(signature: Any) -> Steps:
    try:
        fields = msgspec.convert(signature, _Fields)
    except msgspec.ValidationError as error:
        raise InvalidTaskError(f"invalid signature: {error}") from None
    args, kwargs = list(fields.args or ()), dict(fields.kwargs or {})
    options = {name: value for name, value in (fields.options or {}).items() if value is not None}
    # The steps that follow are listed last first.
    following = read_steps(listed(options.pop("chain", []))[::-1])
    match fields.subtask_type:
        case "chain":
            # An empty group has no value to pass on. Only a chord gives its body an empty list.
            parts = listed(kwargs.get("tasks") or [])
            steps = read_steps([part for part in parts if not _is_empty_group(part)] or parts[:1])
        case "group":
            steps = [GroupNode(options.pop("task_id", None), _members(kwargs.get("tasks")))]
        case "chord":
            steps = _read_chord(kwargs, options)
        case _:
            return [
                TaskNode(fields.task, args, kwargs, options, bool(fields.immutable)),
                *following,
            ]
    feed(steps, args, kwargs.get("kwargs") or {}, bool(fields.immutable))
    apply_to_whole(steps, options)
    return steps + following


def _is_empty_group(signature: Any) -> bool:
    match signature:
        case {"subtask_type": "group", "kwargs": {"tasks": []}}:
            return True
    return False


def _members(tasks: Any) -> list[Steps]:
    members: list[Steps] = []
    for signature in listed(tasks or []):
        steps = _read(signature)
        # A group in a group adds its members, not one list.
        if signature.get("subtask_type") == "group" and isinstance(steps[-1], GroupNode):
            members += steps[-1].members
        elif steps:
            members.append(steps)
    return members


def _read_chord(kwargs: dict[str, Any], options: dict[str, Any]) -> Steps:
    header = kwargs.get("header")
    is_group = isinstance(header, dict) and header.get("subtask_type") == "group"
    group = _read(header)[0] if is_group else GroupNode(None, _members(header))
    body = read_steps([kwargs.get("body")])
    assert isinstance(group, GroupNode)
    # The chord's id is the header's, unless it is needed for the body.
    if not body or _has_id(body[-1]) or options.get("task_id") == group.id:
        group.id = group.id or options.get("task_id")
        options.pop("task_id", None)
    for call in first_calls(body):
        shared = options.keys() - _NOT_PASSED_ON - {"countdown", "eta"}
        call.options = {name: options[name] for name in shared} | call.options
    return [group, *body]


def _has_id(step: TaskNode | GroupNode) -> bool:
    return bool(step.id if isinstance(step, GroupNode) else step.options.get("task_id"))


def first_calls(steps: Steps) -> Iterator[TaskNode]:
    """The tasks that start first: the first step, or the first tasks of each of its members."""
    for step in steps[:1]:
        if isinstance(step, TaskNode):
            yield step
        else:
            yield from (call for member in step.members for call in first_calls(member))


def catching_calls(steps: Steps) -> Iterator[TaskNode]:
    """The first tasks that are in no chord's header.

    Their errbacks are called when a chord before them fails (FLOW-031).
    """
    for step in steps:
        if isinstance(step, TaskNode):
            yield step
            return
        if step is steps[-1]:
            yield from (call for member in step.members for call in catching_calls(member))


def all_calls(steps: Steps) -> Iterator[TaskNode]:
    """Every task in the steps, at any depth."""
    for step in steps:
        if isinstance(step, TaskNode):
            yield step
        else:
            yield from (call for member in step.members for call in all_calls(member))


def feed(
    steps: Steps,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    make_immutable: bool = False,
) -> None:
    """Put arguments in front of those of each first task that is not immutable (FLOW-002)."""
    for call in first_calls(steps):
        if not call.immutable:
            call.args, call.kwargs = [*args, *call.args], {**call.kwargs, **(kwargs or {})}
            call.immutable = make_immutable


def apply_to_whole(steps: Steps, options: Mapping[str, Any]) -> None:
    """Give each option of a chain, group or chord to the tasks that it applies to."""
    if not steps:
        return
    stamps = {"stamped_headers", *map(str, listed(options.get("stamped_headers") or []))}
    for call in first_calls(steps):
        call.options |= {k: v for k, v in options.items() if k not in _NOT_PASSED_ON | stamps}
    if options.get("link") and isinstance(steps[-1], GroupNode):
        steps.append(accumulator())
    if isinstance(last := steps[-1], TaskNode):
        _extend(last, "link", options.get("link"))
        if "task_id" in options:
            last.options.setdefault("task_id", options["task_id"])
    _link_errors(steps, options.get("link_error"))
    _join(steps, options)


def _link_errors(steps: Steps, errbacks: Any) -> None:
    for step in steps:
        if isinstance(step, TaskNode):
            _extend(step, "link_error", errbacks)
        elif step is steps[-1]:  # A chord's header is left out: its failure reaches the body.
            for member in step.members:
                _link_errors(member, errbacks)


def _join(steps: Steps, options: Mapping[str, Any]) -> None:
    """Make the last task of the steps report to the group or chord that `options` names."""
    last = steps[-1]
    if isinstance(last, GroupNode):
        for index, member in enumerate(last.members if "chord" in options else ()):
            _join(member, {**options, "group_index": index})
    else:
        last.options |= {
            name: options[name] for name in ("chord", "group_index") if name in options
        }
        if "group_id" in options:
            last.options.setdefault("group_id", options["group_id"])


def _extend(call: TaskNode, option: str, signatures: Any) -> None:
    known = listed(call.options.get(option) or [])
    if new := [signature for signature in listed(signatures or []) if signature not in known]:
        call.options[option] = known + new


def accumulator() -> TaskNode:
    """A chord body that returns the list of the header's results (FLOW-036)."""
    return TaskNode(ACCUMULATE, [], {"index": 0}, {}, implied=True)


def normalize(steps: Steps, new_id: Callable[[], str], in_header: bool = False) -> Steps:
    """Give each step an id (FLOW-010), and put a task after each group whose results are needed.

    A chord with no members becomes its body, called with an empty list (FLOW-024).
    """
    normal: Steps = []
    for index, (step, after) in enumerate(zip(steps, [*steps[1:], None], strict=False)):
        if isinstance(step, TaskNode):
            # Celery leaves stale values in these options. PublishPlan sets the right ones.
            for name in MEMBERSHIP if in_header else ():
                step.options.pop(name, None)
            step.options["task_id"] = step.options.get("task_id") or new_id()
            normal.append(step)
            continue
        is_header = in_header or after is not None
        members = [normalize(member, new_id, is_header) for member in step.members]
        groups: Steps = (
            [GroupNode(step.id or new_id(), members)] if members or not is_header else []
        )
        body = after if isinstance(after, TaskNode) else accumulator()
        if is_header and not members:
            feed([body], [[]], make_immutable=True)
            body.implied = False
        normal += groups
        if is_header and body is not after:
            for call in catching_calls(steps[index + 1 :]):
                _extend(body, "link_error", call.options.get("link_error"))
            normal += normalize([body], new_id)
    return normal


def write_steps(steps: Steps) -> list[SignatureFields]:
    """Normalized steps as signatures, first to last."""
    written = []
    remaining = iter(steps)
    for step in remaining:
        if isinstance(step, TaskNode):
            written.append(write_call(step))
            continue
        members = [write_steps(member) for member in step.members]
        tasks = [m[0] if len(m) == 1 else composite("chain", {"tasks": m}, {}) for m in members]
        group = composite("group", {"tasks": tasks}, {"task_id": step.id})
        if isinstance(body := next(remaining, None), TaskNode):
            parts = {"header": group, "body": write_call(body), "kwargs": {}}
            written.append(composite("chord", parts, {"task_id": step.id}))
        else:
            written.append(group)
    return written


def write_call(call: TaskNode) -> SignatureFields:
    """One task as a signature."""
    return {
        "task": call.name,
        "args": call.args,
        "kwargs": call.kwargs,
        "options": dict(call.options),
        "subtask_type": None,
        "immutable": call.immutable,
    }


def composite(kind: str, parts: dict[str, Any], options: dict[str, Any]) -> SignatureFields:
    """The signature of a chain, group or chord."""
    return write_call(TaskNode(f"celery.{kind}", [], parts, options)) | {"subtask_type": kind}
