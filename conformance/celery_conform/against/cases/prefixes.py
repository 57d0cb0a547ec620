"""Both sides have the same prefixes for their Redis keys and channels."""

from celery_conform.against.cases.control import answers_a_ping
from celery_conform.against.pair import Pair
from celery_conform.against.planning import case
from celery_conform.drivers.probe import returns

PREFIXES = {"key_prefix": "app1:", "result_key_prefix": "app1"}
PREFIX = ["key-prefix"]


@case(
    backends=["redis"],
    brokers=["redis"],
    settings=PREFIXES,
    producer=PREFIX,
    result_reader=PREFIX,
    worker=PREFIX,
)
def returns_a_value(pair: Pair) -> None:
    task = pair.send(returns("value"))
    pair.runs(task)
    pair.gets_value(task, "value")


@case(
    backends=["redis"],
    brokers=["redis"],
    settings=PREFIXES,
    controller=PREFIX,
    worker=["control", *PREFIX],
)
def ping(pair: Pair) -> None:
    answers_a_ping(pair)
