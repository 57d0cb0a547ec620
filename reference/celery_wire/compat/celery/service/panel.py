"""The control commands that are answered from Celery's `Panel` registry."""

from typing import Any

from celery.app import utils
from celery.utils.collections import AttributeDict
from celery.utils.functional import pass1
from celery.worker.control import Panel

from celery_wire.client.masking import without_beat_arguments
from celery_wire.errors import EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.text import brief
from celery_wire.worker.service.hooks import CommandFailed

# Celery's own that need nothing but the app.
DELEGATED = (
    "conf",
    "dump_conf",
    "report",
    "registered",
    "dump_tasks",
    "objgraph",
    "memsample",
    "memdump",
)


def hide_beat_arguments() -> None:
    """Both `conf` and `report` pass the settings through this function of Celery's."""
    censor = utils.filter_hidden_settings
    utils.filter_hidden_settings = lambda conf: censor(without_beat_arguments(dict(conf)))


def own_commands() -> list[str]:
    """Those that the app has registered, which can be in place of Celery's."""
    return [name for name, run in Panel.data.items() if run.__module__ != Panel.__module__]


def run_command(consumer: Any, name: str, given: Any, serializer: str) -> bytes:
    """The reply's value, encoded, so that none of the app's objects reaches the main process."""
    state = AttributeDict(
        app=consumer.app, hostname=consumer.hostname, consumer=consumer, tset=pass1
    )
    try:
        value = Panel.data[name](state, **given or {})
    except Exception as error:  # A command's fault is for its caller to hear of.
        raise CommandFailed(brief(error)) from None
    try:
        return encoding.dumps(value, serializer)
    except EncodeError as error:
        return encoding.dumps({"error": f"the reply could not be sent: {error}"}, serializer)
