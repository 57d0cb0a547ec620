"""The dramatiq app."""

from typing import Any

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker

from benchmarks.speed.apps import BROKER, work

broker = (RedisBroker if BROKER.startswith("redis") else RabbitmqBroker)(url=BROKER)
dramatiq.set_broker(broker)
task = dramatiq.actor(work)


def send(count: int, *args: Any) -> None:
    for _ in range(count):
        task.send(*args)
