"""The other side reads a message that is not protocol 2 in plain JSON on the plain queue."""

from typing import Any

from celery_conform.against.pair import Pair
from celery_conform.against.planning import case

ARGS, KWARGS = ["naïve", 2**40, -2.5, None], {"nested": [{"a": True}]}


def _arrives(pair: Pair, **options: Any) -> None:
    task = pair.send(args=ARGS, kwargs=KWARGS, **options)
    pair.is_given(task, pair.runs(task), [task.token, *ARGS], KWARGS)


@case(producer=["protocol-1"], worker=["protocol-1"], settings={"protocol": 1})
def protocol_1(pair: Pair) -> None:
    _arrives(pair)


@case(producer=["msgpack"], worker=["msgpack"])
def msgpack(pair: Pair) -> None:
    _arrives(pair, serializer="msgpack")


@case(producer=["compression"], worker=["compression"])
def compression(pair: Pair) -> None:
    _arrives(pair, compression="zlib")


@case(producer=["priority"], worker=["priority"], brokers=["redis"])
def priority_lists(pair: Pair) -> None:
    for priority in (0, 3, 6, 9):
        _arrives(pair, priority=priority)
