"""Records task messages and their results, and splits them into an example for each schema."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from .app import running_celery
from .examples import Example
from .scenarios import SCENARIOS, Scenario
from .taps import Message, Tap


def record(tap: Tap) -> Iterator[Example]:
    scenarios = [scenario for scenario in SCENARIOS if tap.broker in scenario.brokers]
    for settings, alike in groupby(scenarios, key=lambda scenario: scenario.settings):
        with running_celery(tap, settings) as app:
            for scenario in alike:
                yield from _record_scenario(scenario, app, tap)


def _record_scenario(scenario: Scenario, app: Any, tap: Tap) -> Iterator[Example]:
    scenario.call(app.signature).apply_async()
    messages = []
    for _ in range(scenario.messages):
        messages.append(tap.take())
        if scenario.results:
            tap.relay(messages[-1])
    results = [tap.take_result(app.thread_oid) for _ in range(scenario.results)]

    parts = [part for message in messages for part in _message_parts(message)]
    parts += [part for result in results for part in _result_parts(result)]
    for schema in ("task-message", *scenario.shows):
        values = [value for part_schema, value in parts if part_schema == schema]
        for number, value in enumerate(values, 1):
            name = f"{scenario.name}-{number}" if len(values) > 1 else scenario.name
            yield Example(schema, f"{name}.{tap.broker}", value)


def _message_parts(message: Message) -> Iterator[tuple[str, Any]]:
    decoded = message.decoded()
    yield "task-message", decoded
    yield "task-properties", message.properties
    if message.envelope:
        yield "redis-envelope", message.envelope
    if "task" not in message.headers:
        yield "task-body-v1", decoded["body"]
        return
    yield "task-headers-v2", message.headers
    yield "task-body-v2", decoded["body"]
    args, _, embed = decoded["body"]
    for argument in args:
        if isinstance(argument, dict) and "__type__" in argument:
            yield "typed-value", argument
    for key in ("callbacks", "errbacks", "chain"):
        for signature in embed[key] or ():
            yield "signature", signature


def _result_parts(result: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "result", result
    if result["status"] in ("FAILURE", "RETRY", "REVOKED") and result["result"]:
        yield "exception", result["result"]
