"""Reading messages that need no acknowledgement from Redis."""

from celery_wire.brokers.redis.client import Server
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Message
from celery_wire.settings import Settings


class ListListener:
    def __init__(self, server: Server, key: str, settings: Settings) -> None:
        self._server = server
        self._key = key
        self._limits = settings.limits
        # A blocking pop must end before the socket's own timeout does.
        self._longest_wait = settings.broker_timeout / 2

    def receive(self, timeout: float) -> list[Message]:
        client = self._server.client
        with self._server.reachable():
            raws = client.rpop(self._key, 100) or []
            # Redis counts whole milliseconds, and takes none to mean for ever.
            if not raws and timeout >= 0.002:
                popped = client.brpop([self._key], min(timeout, self._longest_wait))
                raws = [popped[1]] if popped else []
        return [envelope.unwrap(raw, "", self._limits).message for raw in raws]

    def close(self) -> None:
        """The list has an expiry of its own."""
