"""The methods of an app that send tasks and find their results."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from celery_wire.client.base_app import BaseApp
from celery_wire.client.canvas import Signature, read_signature
from celery_wire.client.control import Control
from celery_wire.client.events import Events
from celery_wire.client.publishing import apublish, publish
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult, GroupResult, from_saved
from celery_wire.client.waiting import in_thread
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.options import SendOptions
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.settings import Settings, check_names


class Producer(BaseApp):
    """The part of an app that sends tasks, commands and events. A task sends through it."""

    def __init__(self, main: str | None, conf: Settings) -> None:
        super().__init__(main, conf)
        self.control = Control(self)
        """Sends remote control commands to workers."""
        self.events = Events(self)
        """Sends and receives events."""

    def send_task(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """Send a task by name. When this returns, the broker has it."""
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        if options.get("link") or options.get("link_error"):
            return self.signature(name, args, kwargs).apply_async(**options)
        return self.send_many(name, [(args, kwargs)], **options)[0]

    def send_many(
        self,
        name: str,
        calls: Iterable[tuple[Sequence[Any], Mapping[str, Any]]],
        **options: Unpack[SendOptions],
    ) -> list[AsyncResult[Any]]:
        """Send one task for each (args, kwargs). When this returns, the broker has them all."""
        tasks, sends = self._build(name, calls, options, self._reply_to())
        publish(self, tasks, sends)
        return [AsyncResult(self, task.id, bool(task.ignore_result), None, name) for task in tasks]

    def _reply_to(self) -> str | None:
        return self.backend.reply_to() if self.backend else None

    def _build(
        self,
        name: str,
        calls: Iterable[tuple[Sequence[Any], Mapping[str, Any]]],
        options: SendOptions,
        reply_to: str | None,
    ) -> tuple[list[TaskMessage], list[Send]]:
        check_names("send option", options, SendOptions.__annotations__)
        if options.get("link") or options.get("link_error"):
            raise ConfigurationError("to link callbacks to many tasks, send them as a group")
        parent = self.current_worker_request or Request()
        built = self.message_builder.build_many(
            name,
            # Each task gets an id of its own (TASK-003).
            ((str(uuid.uuid4()), args, kwargs) for args, kwargs in calls),
            options,
            time.time(),
            # A task that another task sends names its parent and its root (FLOW-044).
            root_id=parent.root_id,
            parent_id=parent.id,
            reply_to=reply_to,
        )
        if len(built) > 1 and options.get("task_id"):
            raise ConfigurationError("tasks that are sent together cannot share a task_id")
        return [task for task, _ in built], [send for _, send in built]

    async def asend_task(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[Any]:
        """`send_task`, without blocking the event loop. Concurrent sends share their confirms."""
        if options.get("link") or options.get("link_error"):
            return await in_thread(self.send_task, name, args, kwargs, **options)
        # The rpc backend may have to declare its reply queue.
        has_replies = self.backend and not self.backend.shared
        reply_to = await in_thread(self._reply_to) if has_replies else None
        call = () if args is None else args, {} if kwargs is None else kwargs
        (task,), (send,) = self._build(name, [call], options, reply_to)
        await apublish(self, task, send)
        return AsyncResult(self, task.id, bool(task.ignore_result), None, name)

    def signature(
        self,
        task: str | Signature | Mapping[str, Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        immutable: bool = False,
        **options: Unpack[SendOptions],
    ) -> Signature:
        """Make a signature from a task's name, another signature, or a signature's wire form."""
        if isinstance(task, str):
            return Signature(task, args, kwargs, None, immutable, self).set(**options)
        signature = task if isinstance(task, Signature) else read_signature(task, self)
        return signature.clone(args, kwargs).set(immutable or None, **options)

    def restore_group(self, group_id: str) -> GroupResult | None:
        """The group that `GroupResult.save` stored, if any."""
        saved = self.require_chords().restore_group(group_id)
        if saved is None:
            return None
        return GroupResult(self, group_id, [from_saved(self, each) for each in saved.members or ()])

    def AsyncResult(self, task_id: str) -> AsyncResult[Any]:
        """The result of the task with this id."""
        return AsyncResult(self, task_id)
