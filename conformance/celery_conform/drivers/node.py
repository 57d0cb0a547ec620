"""The driver for a worker that takes control commands and sends events."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from celery_conform.drivers.broadcasts import (
    NODE,
    REPLIES,
    REQUESTS,
    EventLog,
    Subscription,
    is_error,
)
from celery_conform.drivers.probe import HOLD, Call
from celery_conform.drivers.worker import Task, Worker
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import Fields, Message, json_message, new_id, present

PING_AGAIN_SECONDS = 0.2


@dataclass
class Node(Worker):
    """A worker with a node name. The suite is its controller and its monitor."""

    reply_key: str = field(default_factory=new_id)
    has_answered: bool = False

    @cached_property
    def replies(self) -> Subscription:
        return Subscription(self.wire.expect_replies(REPLIES, self.reply_key))

    @cached_property
    def events(self) -> EventLog:
        """The event log. It subscribes on first use, and so misses earlier events."""
        return EventLog.of(self.wire)

    def request(self, method: Any, arguments: Any = None, **fields: Any) -> Fields:
        """A request yet to be sent, with every key that Celery sends."""
        self.replies.messages()  # Binds the reply queue.
        usual = {
            "method": method,
            "arguments": {} if arguments is None else arguments,
            **dict.fromkeys(["destination", "pattern", "matcher"]),
            "ticket": new_id(),
            "reply_to": {"exchange": REPLIES, "routing_key": self.reply_key},
        }
        return present(usual | fields)

    def broadcast(self, request: Fields) -> Fields:
        self.wire.broadcast(REQUESTS, "", json_message(request, clock=1, expires=0))
        return request

    def replies_to(self, request: Fields) -> list[Message]:
        ticket = request["ticket"]
        return [each for each in self.replies.messages() if each.headers.get("ticket") == ticket]

    def answer_to(self, request: Fields) -> Any:
        what = f"a reply to {request['method']} with the ticket {request['ticket']}"
        body = self.adapter.until(lambda: self.replies_to(request), what)[0].payload
        assert_valid("control-reply", body)
        return body[NODE]

    def listens(self) -> None:
        """Pings until the worker replies, since a request sent before it subscribes is lost."""
        pings: dict[float, Fields] = {}

        def answered() -> bool:
            if time.monotonic() > max(pings, default=0) + PING_AGAIN_SECONDS:
                pings[time.monotonic()] = self.broadcast(self.request("ping"))
            return any(self.replies_to(ping) for ping in pings.values())

        self.adapter.until(answered, "the worker to answer a ping")
        self.has_answered = True

    def try_command(self, method: str, **arguments: Any) -> Any:
        """The value of the reply, which can be an error."""
        if not self.has_answered:
            self.listens()
        return self.answer_to(self.broadcast(self.request(method, arguments)))

    def command(self, method: str, **arguments: Any) -> Any:
        """The value of the reply, which has to fit the command's schema."""
        try:
            assert_valid(f"control-{method}-arguments", arguments)
        except AssertionError as error:
            raise ValueError(f"the case has to send {error}") from None
        value = self.try_command(method, **arguments)
        if is_error(value):
            raise AssertionError(f"{method} to be carried out, but the reply is {value}")
        assert_valid(f"control-{method}-reply", value)
        return value

    def event(self, type: str, **fields: Any) -> Fields:
        what = f"the event {type}" + (f" with {fields}" if fields else "")
        event = self.adapter.until(lambda: self.events.find(type, **fields), what)[0]
        assert_valid("event", event)
        return event

    def hold(self, **options: Any) -> Task:
        """Sends a task and waits for it to start. It runs until the case answers its call."""
        task = self.send(HOLD, **options)
        task.runs()
        return task

    def stops(self, call: Call) -> None:
        self.adapter.until(lambda: call.hung_up, f"the task {call.report.get('id')} to be stopped")
