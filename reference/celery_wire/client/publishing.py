"""Publishing task messages, and turning a signature into the messages that start it."""

import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from msgspec import Struct

from celery_wire.client.base_app import BaseApp
from celery_wire.client.events import Events
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult, GroupResult
from celery_wire.client.send_hooks import with_hooks_headers
from celery_wire.client.waiting import in_thread
from celery_wire.errors import BrokerUnavailable, ConfigurationError
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.options import apply_options
from celery_wire.protocol.routing import Exchange, Queue, Send
from celery_wire.protocol.task import SignatureFields, TaskMessage
from celery_wire.protocol.workflows import steps
from celery_wire.protocol.workflows.publish_plan import PublishPlan
from celery_wire.protocol.workflows.steps import GroupNode, Steps, TaskNode


class PlannedWorkflow(Struct, frozen=True):
    """The messages that start a workflow, and the result that its caller is given."""

    plan: PublishPlan
    result: AsyncResult[Any] | GroupResult


def publish(app: BaseApp, tasks: Sequence[TaskMessage], sends: Sequence[Send]) -> None:
    """Publish `sends`, which are `tasks` encoded, and record that the tasks were sent."""
    app.broker.publish(with_hooks_headers(app, sends))
    _record(app, tasks, sends)


async def apublish(app: BaseApp, task: TaskMessage, send: Send) -> None:
    """`publish` for one task, without blocking the event loop."""
    from celery_wire.client.async_sends import publish_together

    await publish_together(app, *with_hooks_headers(app, [send]))
    if app.conf.task_send_sent_event:
        await in_thread(_record, app, [task], [send])
    else:
        _record(app, [task], [send])


def _record(app: BaseApp, tasks: Sequence[TaskMessage], sends: Sequence[Send]) -> None:
    if parent := app.current_worker_request:
        parent.children.extend(task.id for task in tasks)  # FLOW-045
    if app.conf.task_send_sent_event:
        for task, send in zip(tasks, sends, strict=True):
            Events(app).task_sent(task, send.route)


def send_workflow(app: BaseApp, signature: SignatureFields) -> AsyncResult[Any] | GroupResult:
    workflow = plan_workflow(app, signature)
    open_chords(app, workflow.plan)
    publish(app, workflow.plan.tasks, workflow.plan.sends)
    return workflow.result


def join_chord(app: BaseApp, member: TaskMessage, signature: SignatureFields) -> AsyncResult[Any]:
    """Send a signature as a further member of the chord that `member` belongs to."""
    if not (member.chord and member.group_id):
        raise ConfigurationError("add_to_chord works only in a task that is a member of a chord")
    flow = steps.normalize(steps.read_steps([signature]), lambda: str(uuid.uuid4()), in_header=True)
    if not (flow and isinstance(last := flow[-1], TaskNode)):
        raise ConfigurationError("an empty chain cannot be sent")
    last.options |= {"group_id": member.group_id, "group_index": member.group_index}
    last.options["chord"] = member.chord
    workflow = _plan(app, flow, replies=False)
    open_chords(app, workflow.plan)
    # First, or the new member could end and complete the chord while this one still runs.
    app.require_chords().add_member(member.group_id, 1)
    try:
        publish(app, workflow.plan.tasks, workflow.plan.sends)
    except BrokerUnavailable:  # The broker may have the message.
        raise
    except Exception:
        app.require_chords().add_member(member.group_id, -1)
        raise
    return AsyncResult(app, last.options["task_id"], task_name=last.name)


def open_chords(app: BaseApp, plan: PublishPlan) -> None:
    """Store the size of each chord. Call it before any member is published (FLOW-023)."""
    if plan.sizes:
        app.require_chords().open(plan.sizes, anew=True)


def plan_workflow(
    app: BaseApp, signature: SignatureFields, replies: bool = True
) -> PlannedWorkflow:
    """Build a workflow's first messages without sending them.

    An option that would make a later step fail raises its error here. Without `replies`, no task
    names this process's reply queue.
    """
    flow = steps.normalize(steps.read_steps([signature]), lambda: str(uuid.uuid4()))
    if not flow:
        raise ConfigurationError("an empty chain cannot be sent")
    return _plan(app, flow, replies)


def _plan(app: BaseApp, flow: Steps, replies: bool) -> PlannedWorkflow:
    now = time.time()
    _check(app, flow, now)
    reply_to = app.backend.reply_to() if app.backend and replies else None
    for task in steps.all_calls(flow):
        # The worker that sends a later step may not know that task's options or routes.
        options = app.message_builder.options_for(task.name, {"reply_to": reply_to, **task.options})
        task.options = plain_options(options)
    result = _result_of(app, flow)
    parent = app.current_worker_request or Request()
    lineage = {"root_id": parent.root_id, "parent_id": parent.id}  # FLOW-044
    plan = PublishPlan(app.message_builder, now, lineage)
    plan.add(flow)
    return PlannedWorkflow(plan, result)


def _check(app: BaseApp, flow: Steps, now: float) -> None:
    """Raise for a bad option, or for a chord that the result backend cannot keep (FLOW-051)."""
    for step in flow:
        if isinstance(step, GroupNode):
            if step is not flow[-1]:
                app.require_chords()
            for member in step.members:
                _check(app, member, now)
            continue
        apply_options(TaskMessage(id="", name=step.name), step.options, now)
        for option in ("link", "link_error"):
            for linked in listed(step.options.get(option) or []):
                _check(app, steps.normalize(steps.read_steps([linked]), lambda: "id"), now)


def _result_of(app: BaseApp, flow: Steps) -> AsyncResult[Any] | GroupResult:
    """The result of the last step (FLOW-010). Each result's `parent` is that of the step before."""
    result: Any = None
    for step in flow:
        if isinstance(step, TaskNode) and not step.implied:
            ignored = bool(step.options.get("ignore_result"))
            result = AsyncResult(app, step.options["task_id"], ignored, result, step.name)
        elif isinstance(step, GroupNode):
            members = [_result_of(app, member) for member in step.members]
            result = GroupResult(app, str(step.id), members, parent=result)
    return result  # type: ignore[no-any-return]


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as JSON can carry them."""
    return {name: _plain(value) for name, value in options.items() if value is not None}


def _plain(option: Any) -> Any:
    if hasattr(option, "__json__"):  # A signature.
        return option.__json__()
    if isinstance(option, list | tuple):
        return [_plain(each) for each in option]
    if isinstance(option, Queue | Exchange):
        return option.name
    return option.total_seconds() if isinstance(option, timedelta) else option
