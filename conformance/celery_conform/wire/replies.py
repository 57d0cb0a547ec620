"""Reads the results that a worker sends to a reply queue (rpc)."""

from celery_conform.wire import Wire
from celery_conform.wire.messages import FINISHED, Fields, Message, new_id
from celery_conform.wire.results import read_record


class ReplyQueue:
    """The suite's reply queue, declared as Celery's callers declare theirs."""

    def __init__(self, wire: Wire) -> None:
        self.name = new_id()
        self._wire = wire
        self._received: list[Message] = []
        wire.declare(self.name, {"x-expires": 86400000}, auto_delete=True)

    def messages(self, correlation_id: str) -> list[Message]:
        """Every reply so far that has this correlation id, oldest first."""
        self._received += iter(lambda: self._wire.take(self.name), None)
        return [
            each for each in self._received if each.properties["correlation_id"] == correlation_id
        ]

    def records(self, id: str) -> list[Fields]:
        return [read_record(message.body) for message in self.messages(id)]

    def read(self, id: str) -> Fields | None:
        """What a waiting caller sees: the first outcome, or else the latest state."""
        records = self.records(id)
        outcomes = [record for record in records if record["status"] in FINISHED]
        return next(iter(outcomes or records[-1:]), None)
