"""What `celery-wire check` says of a Celery app."""

import uuid
from collections.abc import Iterator
from typing import Any

import celery as celery_package
from celery import states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.utils.nodenames import worker_direct

from celery_wire.brokers.diagnosis import Finding, diagnose_redis_server
from celery_wire.brokers.urls import redact
from celery_wire.compat.celery import features
from celery_wire.compat.celery.app import import_modules
from celery_wire.compat.celery.backend_outages import describe
from celery_wire.errors import ConfigurationError

# What holds for every app. docs/celery-apps.md has the whole of it.
_ALWAYS = (
    "a task that a crash cuts off is stored as FAILURE and quarantined, or with `acks_late` "
    "starts again. Unknown and malformed messages are quarantined. ETA tasks wait on the broker"
)


def of_app(celery: Any) -> Iterator[Finding]:
    import_modules(celery)
    yield Finding("celery", "ok", f"{celery_package.__version__} is supported")
    yield Finding("delivery", "ok", _ALWAYS)
    for line in features.differences(celery):
        yield Finding("differs", "warning", line)
    for line in features.refusals(celery):
        yield Finding("refused", "error", line)


def select_queues(celery: Any, node: str, names: list[str]) -> None:
    """As the worker with that -n and -Q would."""
    try:
        celery.amqp.queues.select(names)
    except KeyError as error:
        raise ConfigurationError(f"the queue {error} is not in task_queues") from None
    if celery.conf.worker_direct:
        celery.amqp.queues.select_add(worker_direct(node))


def of_backend(celery: Any) -> Iterator[Finding]:
    """Only a write shows that the user may write, so one small result is stored and deleted."""
    try:
        backend = celery.backend
        if isinstance(backend, DisabledBackend | RPCBackend):
            return
        uri = redact(str(backend.as_uri()))
        if str(url := getattr(backend, "url", "")).startswith(("redis://", "rediss://")):
            findings = diagnose_redis_server(url, "backend")
            yield from findings
            if any(each.level == "error" for each in findings):
                return
        backend.always_retry = False
        backend.store_result(task_id := f"celery-wire.check.{uuid.uuid4()}", None, states.SUCCESS)
        backend.get_task_meta(task_id, cache=False)
        backend.forget(task_id)
    except ValueError:  # A URL parser's own text can quote part of the password.
        cause = "its URL or an option is not valid. Percent-encode any @, /, ? or # in a password"
        yield Finding("backend", "error", cause)
    except Exception as error:
        yield Finding("backend", "error", f"a result cannot be stored: {describe(error)}")
    else:
        yield Finding("backend", "ok", f"{uri} stores results")
