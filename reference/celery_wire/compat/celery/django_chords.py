"""Joining a chord of django-celery-results, when the database may fail during the join.

That backend lowers a counter for each member. If the reply to the commit is lost, nobody can tell
whether it was lowered, and one count too many or too few means that the body is never sent. So
after an error we delete the counter, and leave the chord to Celery's task that polls the members.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from celery_wire.compat.celery.backend_outages import call_until_answered

_PACKAGE = "django_celery_results"

# The counters that the current join has deleted, in a transaction that may have been rolled back.
_deleted: ContextVar[list[Any]] = ContextVar("deleted")


def has_counter(backend: Any) -> bool:
    module = sys.modules.get(f"{_PACKAGE}.backends.database")
    return bool(module and isinstance(backend, module.DatabaseBackend))


def join_or_poll(backend: Any, join: Callable[[], None], request: Any) -> None:
    model = sys.modules[f"{_PACKAGE}.models"].ChordCounter
    post_delete = sys.modules["django.db.models.signals"].post_delete
    post_delete.connect(_note_deletion, model, dispatch_uid=__name__)
    attempts = 0

    def attempt() -> None:
        nonlocal attempts
        attempts += 1
        return join() if attempts == 1 else _delete_counter(model, request.group)

    token = _deleted.set(deleted := list[Any]())
    try:
        call_until_answered(backend, attempt, writes=True)
    finally:
        _deleted.reset(token)
    # Whoever deletes the counter is the one to send the body.
    if attempts > 1 and deleted:
        header = deleted[0].group_result(app=backend.app)
        backend.fallback_chord_unlock(header, backend.app.signature(request.chord), countdown=0)


def _delete_counter(model: Any, group_id: str) -> None:
    database = sys.modules["django.db"]
    with database.transaction.atomic(using=database.router.db_for_write(model)):
        for counter in model.objects.select_for_update().filter(group_id=group_id):
            counter.delete()


def _note_deletion(instance: Any, **_: Any) -> None:
    _deleted.get([]).append(instance)
