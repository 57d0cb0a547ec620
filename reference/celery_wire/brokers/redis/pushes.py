"""The commands that put messages on Redis lists (REDIS-001)."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import EncodeError, SendRefused
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Send


class Push(Struct, frozen=True):
    """An envelope for one list, and the seconds for which that list is then kept, if limited."""

    key: str
    envelope: bytes
    lifetime: int | None


def pushes_of(send: Send, queues: Sequence[str], keys: Keys) -> list[Push]:
    """`queues` are those that the send's route leads to."""
    route, message = send.route, send.message
    if not queues and route.mandatory:
        raise SendRefused(
            f"no queue is bound to exchange {route.exchange!r} by key {route.routing_key!r}"
        )
    try:
        # Each copy has a tag of its own, since all queues share one table of claims.
        return [
            Push(
                keys.list(queue, message.priority),
                envelope.wrap(message, route.exchange, route.routing_key, str(uuid.uuid4())),
                route.lifetime,
            )
            for queue in queues
        ]
    except EncodeError as error:
        raise EncodeError(f"the headers {error}") from None


def push_commands(pushes: Iterable[Push]) -> list[list[Any]]:
    """Neighbours for the same list share a command."""
    commands: list[list[Any]] = []
    for batch in scripts.in_batches(pushes, lambda push: len(push.envelope)):
        last: list[Any] = []
        for push in batch:
            if last[:2] == ["LPUSH", push.key]:
                last.append(push.envelope)
            else:
                commands.append(last := ["LPUSH", push.key, push.envelope])
            if push.lifetime:
                commands.append(last := ["EXPIRE", push.key, push.lifetime])
    return commands


def broadcast_command(
    keys: Keys, database: int, exchange: Exchange, routing_key: str, message: Message
) -> list[Any]:
    return [
        "PUBLISH",
        keys.channel(database, exchange.name, routing_key),
        envelope.wrap(message, exchange.name, routing_key, str(uuid.uuid4())),
    ]
