"""What the beats of release 0.1 keep on RabbitMQ: their state, a copy of it, and their lock."""

from typing import Any

import amqp

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.beat_log import BeatLog
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publications import Publication


class Version1:
    """Two classic queues of one message each, and an exclusive queue that their leader owns."""

    def __init__(self, name: str) -> None:
        self._lock_queue, self._state_queue, self._view_queue = (
            topology.own_name(f"beat.{part}", name) for part in ("lead", "state", "view")
        )
        self._may_probe = True
        self._state: bytes | None = None
        # The connection on which the state was read, unless the lock has been taken since.
        self._read_on: BeatLog | None = None

    def load(self, log: BeatLog) -> tuple[bytes | None, bool]:
        """Their state, and whether one of them leads."""
        if self._is_locked(log):
            self._read_on = None
        elif self._read_on is not log:
            channel = log.connection.open_channel()
            try:
                self._state, self._read_on = self._read(channel), log
            except amqp.ResourceLocked:
                self._read_on = None
            channel.close()
        return (self._state, False) if self._read_on else (None, True)

    def peek(self, channel: Any) -> bytes | None:
        return _last_body(channel, self._view_queue)

    def delete(self, log: BeatLog) -> None:
        channel = log.connection.open_channel()
        channel.queue_delete(self._view_queue)
        channel.queue_delete(self._state_queue)
        channel.close()
        self._state = None

    def _is_locked(self, log: BeatLog) -> bool:
        # A passive declaration would tell too, but RabbitMQ logs an error for each.
        probe = Publication("", self._lock_queue, Outgoing.of(b"", {"expiration": "0"}))
        try:
            return self._may_probe and not log.publish([probe])
        except amqp.AccessRefused:
            # Those beats need the default exchange too, so this user runs none.
            self._may_probe = False
            return False

    def _read(self, channel: Any) -> bytes | None:
        if topology.count_messages(channel, self._state_queue) is None:
            return None
        # Reading a message hides it for a moment, so only the lock's owner may.
        channel.queue_declare(self._lock_queue, exclusive=True)
        state = _last_body(channel, self._state_queue) or b""
        channel.queue_delete(self._lock_queue)
        return state


def _last_body(channel: Any, queue: str) -> bytes | None:
    """The body of the queue's last message, which stays in the queue."""
    if not (count := topology.count_messages(channel, queue)):
        return None
    messages = list(filter(None, (channel.basic_get(queue) for _ in range(count))))
    for message in messages:
        channel.basic_reject(message.delivery_tag, requeue=True)
    return bytes(messages[-1].body) if messages else None
