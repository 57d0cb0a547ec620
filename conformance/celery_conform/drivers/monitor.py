"""The driver for the monitor role."""

import time
from dataclasses import dataclass, field
from typing import Any

from celery_conform.drivers.base import Driver
from celery_conform.drivers.broadcasts import EVENTS, NODE
from celery_conform.wire.messages import Fields, json_message, new_id, present


@dataclass
class Monitor(Driver):
    """Publishes events as workers would, and asks the implementation what it received."""

    given: list[Fields] = field(default_factory=list)
    clock: int = 0

    def warm_up(self) -> None:
        """A library can say that it is ready before the broker has its subscription."""

        def has_received() -> Any:
            self.publish(self.event("task-started", uuid=new_id()))
            return self.adapter.ask("events")["events"]

        self.adapter.until(has_received, "the monitor to give its first event", starting=True)

    def event(self, type: str, hostname: str = NODE, **fields: Any) -> Fields:
        """An event yet to be sent, later than all those made before."""
        self.clock += 1
        usual = {"timestamp": time.time(), "clock": self.clock, "pid": 4120, "utcoffset": 0.0}
        return present({"type": type, "hostname": hostname, **usual, **fields})

    def publish(self, *events: Fields | list[Fields]) -> None:
        """Publishes each event. A list of events is published as one batch."""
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
        """Waits until the monitor has handled every event that was published earlier."""
        marker = self.event("task-started", uuid=new_id())
        self.publish(marker)
        self.gives(marker)

    def task(self, id: str) -> tuple[Any, Any]:
        """The state and the name that the monitor has for a task."""
        self.catch_up()
        known = self.adapter.ask("task", id=id)
        return known["state"], known["name"]

    def is_alive(self, name: str) -> bool:
        self.catch_up()
        return bool(self.adapter.ask("worker", name=name)["alive"])
