"""Letting the app's `before_send` hooks set the headers of task messages."""

import logging
from collections.abc import Sequence

from msgspec import structs

from celery_wire.client.base_app import BaseApp
from celery_wire.client.request import Request
from celery_wire.protocol import encoding
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import check_headers

logger = logging.getLogger(__name__)


def with_hooks_headers(app: BaseApp, sends: Sequence[Send]) -> Sequence[Send]:
    """A hook's exception reaches the caller, who then sends nothing."""
    return [_with_headers(app, send) for send in sends] if app.before_send.functions else sends


def with_hooks_headers_or_without(app: BaseApp, send: Send) -> Send:
    """For a message of the worker or of beat, which has no caller to tell and must not be lost."""
    try:
        return with_hooks_headers(app, [send])[0]
    except (Exception, SystemExit):
        logger.exception("A before_send hook failed, so a task is sent without the hooks' headers")
        return send


def _with_headers(app: BaseApp, send: Send) -> Send:
    route, message = send.route, send.message
    queue = "" if route.exchange else route.routing_key
    delivery = Delivery(message, queue, route.exchange, route.routing_key)
    task = app.read_own(delivery)
    headers = dict(task.custom_headers)
    app.before_send.call(Request(task, delivery), headers)
    encoding.dumps(headers, "json")  # Raises EncodeError for what no broker could carry.
    protocols = {k: v for k, v in message.headers.items() if k not in task.custom_headers}
    message = structs.replace(message, headers=headers | protocols)
    check_headers(message)
    return structs.replace(send, message=message)
