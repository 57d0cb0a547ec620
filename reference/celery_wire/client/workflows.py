"""Sending a signature."""

import time
import uuid
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from celery_wire.client.canvas import Signature, plain_options
from celery_wire.client.group_result import GroupResult
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.options import apply_options
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows import steps
from celery_wire.protocol.workflows.publish_plan import PublishPlan
from celery_wire.protocol.workflows.steps import GroupNode, Steps, TaskNode

if TYPE_CHECKING:
    from celery_wire.client.app import App


class Plan(Struct, frozen=True):
    launch: PublishPlan
    result: AsyncResult[Any] | GroupResult


class Workflows:
    def __init__(self, app: "App") -> None:
        self._app = app

    def send(self, signature: Signature) -> AsyncResult[Any] | GroupResult:
        plan = self.plan(signature)
        self.open_chords(plan.launch)
        self._app.publish(plan.launch.tasks, plan.launch.sends)
        return plan.result

    def open_chords(self, launch: PublishPlan) -> None:
        if launch.sizes:
            self._app.require_chords().open(launch.sizes, anew=True)

    def plan(self, signature: Signature, replies: bool = True) -> Plan:
        """Nothing is sent. Whatever would stop a later step is raised now."""
        app, now = self._app, time.time()
        flow = steps.normalize(steps.read_steps([signature.__json__()]), lambda: str(uuid.uuid4()))
        if not flow:
            raise ConfigurationError("an empty chain cannot be sent")
        self._check(flow, now)
        reply_to = app.backend.reply_to() if app.backend and replies else None
        for call in steps.all_calls(flow):
            # The worker that sends a later step may not know the task, or where it belongs.
            options = app.message_builder.options_for(
                call.name, {"reply_to": reply_to, **call.options}
            )
            call.options = plain_options(options)
        result = self._result_of(flow)
        parent = app.current_request or Request()
        launch = PublishPlan(
            app.message_builder, now, {"root_id": parent.root_id, "parent_id": parent.id}
        )
        launch.add(flow)
        return Plan(launch, result)

    def _check(self, flow: Steps, now: float) -> None:
        for step in flow:
            if isinstance(step, GroupNode):
                if step is not flow[-1]:
                    self._app.require_chords()
                for member in step.members:
                    self._check(member, now)
                continue
            apply_options(TaskMessage(id="", name=step.name), step.options, now)
            for option in ("link", "link_error"):
                for linked in listed(step.options.get(option) or []):
                    self._check(steps.normalize(steps.read_steps([linked]), lambda: "id"), now)

    def _result_of(self, flow: Steps) -> AsyncResult[Any] | GroupResult:
        result: Any = None
        for step in flow:
            if isinstance(step, TaskNode) and not step.implied:
                ignored = bool(step.options.get("ignore_result"))
                result = AsyncResult(self._app, step.options["task_id"], ignored, parent=result)
            elif isinstance(step, GroupNode):
                members = [self._result_of(member) for member in step.members]
                result = GroupResult(self._app, str(step.id), members, parent=result)
        return result  # type: ignore[no-any-return]
