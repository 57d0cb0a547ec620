"""Filling the default queue directly on the broker, and counting its messages."""

import json
import uuid

import redis
from kombu.connection import Connection

from celery_conform.servers import Server
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.parking_queues import PARKING_STEPS, parking_queues_of
from celery_wire.brokers.redis.keys import Keys
from celery_wire.settings import Settings

QUEUE = "celery"
_BATCH = 1000


def copy_message(server: Server, source: str, count: int) -> None:
    """Take the message in `source`, and put `count` copies in QUEUE, each with its own id.

    This is far faster than Celery builds messages.
    """
    if server.name == "redis":
        _copy_on_redis(server.url, source, count)
    else:
        _copy_on_rabbitmq(server.url, source, count)


def count_queued(url: str) -> int:
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            return int(client.llen(QUEUE))
    with Connection(url) as connection:
        return topology.count_messages(connection.channel(), QUEUE) or 0


def count_parked(server: Server) -> int:
    """On RabbitMQ, only those that are days from due."""
    if server.name == "redis":
        with redis.Redis.from_url(server.url) as client:
            return int(client.zcard(Keys(Settings()).parked(QUEUE)))
    names = [each.name for each in parking_queues_of(QUEUE, ()) if each.step == PARKING_STEPS[-1]]
    with Connection(server.url) as connection:
        return sum(topology.count_messages(connection.channel(), name) or 0 for name in names)


def _copy_on_redis(url: str, source: str, count: int) -> None:
    with redis.Redis.from_url(url) as client:
        envelope = json.loads(client.lrange(source, 0, 0)[0])
        headers, properties = envelope["headers"], envelope["properties"]
        properties["delivery_info"]["routing_key"] = QUEUE

        def copy() -> str:
            headers["id"] = headers["root_id"] = properties["correlation_id"] = str(uuid.uuid4())
            properties["delivery_tag"] = str(uuid.uuid4())
            return json.dumps(envelope)

        for done in range(0, count, _BATCH):
            client.lpush(QUEUE, *(copy() for _ in range(min(_BATCH, count - done))))


def _copy_on_rabbitmq(url: str, source: str, count: int) -> None:
    with Connection(url) as connection:
        channel = connection.channel()
        message = channel.basic_get(source, no_ack=True)
        headers, properties = message.headers, message.properties
        for _ in range(count):
            headers["id"] = headers["root_id"] = properties["correlation_id"] = str(uuid.uuid4())
            channel.basic_publish(message, routing_key=QUEUE)
        # The reply comes only after the broker has read all that went before it.
        channel.queue_declare(QUEUE, passive=True)
