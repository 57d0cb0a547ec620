"""The parties to remote control and events: a named worker, a controller and a monitor."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from celery_conform.messages import Fields, Message, json_message, new_id, present
from celery_conform.probe import HOLD, Call
from celery_conform.roles import Actor, Task, Worker
from celery_conform.schemas import assert_valid
from celery_conform.wire import Wire

REQUESTS = "celery.pidbox"
REPLIES = "reply.celery.pidbox"
EVENTS = "celeryev"
NODE = "conform@example.com"
OTHER_TASK = "conform.other"
PING_AGAIN_SECONDS = 0.2


@dataclass
class Inbox:
    """All that a subscription has brought."""

    poll: Callable[[], Message | None]
    _messages: list[Message] = field(default_factory=list)

    def messages(self) -> list[Message]:
        self._messages.extend(iter(self.poll, None))
        return self._messages

    def forget(self) -> None:
        self.messages().clear()


class EventLog(Inbox):
    @classmethod
    def of(cls, wire: Wire) -> "EventLog":
        return cls(wire.subscribe(EVENTS))

    def find(self, type: str | None = None, **fields: Any) -> list[Fields]:
        """The events so far that have this type and these values, taken out of their batches."""
        wanted = fields | ({"type": type} if type else {})
        events = [event for message in self.messages() for event in unbatch(message)]
        return [each for each in events if all(each.get(k) == v for k, v in wanted.items())]


def unbatch(message: Message) -> list[Fields]:
    payload = message.payload
    events = payload if isinstance(payload, list) else [payload]
    if not all(isinstance(event, Fields) for event in events):
        raise AssertionError(f"an event or an array of events, but it is {payload!r}")
    return events


def is_error(value: Any) -> bool:
    return isinstance(value, dict) and "error" in value


def send_reply(wire: Wire, request: Fields, node: str, value: Any) -> None:
    address = request["reply_to"]
    reply = json_message({node: value}, ticket=request["ticket"], clock=1)
    wire.send_reply(address["exchange"], address["routing_key"], reply)


@dataclass
class Node(Worker):
    """A worker with a node name. The suite is its controller and its monitor."""

    reply_key: str = field(default_factory=new_id)
    has_answered: bool = False

    @cached_property
    def replies(self) -> Inbox:
        return Inbox(self.wire.expect_replies(REPLIES, self.reply_key))

    @cached_property
    def events(self) -> EventLog:
        """Listens from its first use on."""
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
        """Pings until one is answered: a worker that is not yet listening misses requests."""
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
        """A task that is running, and goes on until it is answered."""
        task = self.send(HOLD, **options)
        task.runs()
        return task

    def stops(self, call: Call) -> None:
        self.adapter.until(lambda: call.hung_up, f"the task {call.report.get('id')} to be stopped")


@dataclass
class Controller(Actor):
    """The suite plays the workers."""

    @cached_property
    def requests(self) -> Inbox:
        return Inbox(self.wire.subscribe(REQUESTS, ""))

    def start(
        self, command: str, arguments: Mapping[str, Any] | None = None, **options: Any
    ) -> Fields:
        """Has the library broadcast a command, and gives the request as a worker gets it."""
        self.requests.forget()
        usual = {"reply": True, "timeout": self.adapter.timeout}
        self.adapter.request(
            "broadcast", command=command, arguments=arguments or {}, **(usual | options)
        )
        request: Fields = self.adapter.until(self.requests.messages, "a request")[0].payload
        assert_valid("control-request", request)
        return request

    def answer(self, request: Fields, node: str, value: Any) -> None:
        send_reply(self.wire, request, node, value)

    def finish(self) -> Any:
        """What the library gave its caller."""
        reply = self.adapter.reply()
        if "error" in reply:
            raise AssertionError(f"the call to return, but the library said: {reply['error']}")
        return reply["replies"]


@dataclass
class Monitor(Actor):
    """The suite plays the workers."""

    given: list[Fields] = field(default_factory=list)
    clock: int = 0

    def warm_up(self) -> None:
        """A library can say that it is ready before the broker has its subscription."""

        def hears() -> Any:
            self.publish(self.event("task-started", uuid=new_id()))
            return self.adapter.ask("events")["events"]

        self.adapter.until(hears, "the monitor to give its first event", starting=True)

    def event(self, type: str, hostname: str = NODE, **fields: Any) -> Fields:
        """An event yet to be sent, later than all those made before."""
        self.clock += 1
        usual = {"timestamp": time.time(), "clock": self.clock, "pid": 4120, "utcoffset": 0.0}
        return present({"type": type, "hostname": hostname, **usual, **fields})

    def publish(self, *events: Fields | list[Fields]) -> None:
        """A list goes as one batch."""
        for each in events:
            first = each[0] if isinstance(each, list) else each
            key = "task.multi" if isinstance(each, list) else first["type"].replace("-", ".")
            self.wire.broadcast(EVENTS, key, json_message(each, hostname=first["hostname"]))

    def gives(self, event: Fields) -> Fields:
        """Waits until the library has given this event to its caller."""
        names = [name for name in ("type", "hostname", "uuid") if name in event]

        def given() -> Fields | None:
            self.given += self.adapter.ask("events")["events"]
            return next((e for e in self.given if all(e.get(n) == event[n] for n in names)), None)

        return self.adapter.until(given, f"the caller to be given {event}")

    def catch_up(self) -> None:
        """All that was published before has been dealt with when this returns."""
        marker = self.event("task-started", uuid=new_id())
        self.publish(marker)
        self.gives(marker)

    def task(self, id: str) -> tuple[Any, Any]:
        """Its state and its name."""
        self.catch_up()
        known = self.adapter.ask("task", id=id)
        return known["state"], known["name"]

    def is_alive(self, name: str) -> bool:
        self.catch_up()
        return bool(self.adapter.ask("worker", name=name)["alive"])
