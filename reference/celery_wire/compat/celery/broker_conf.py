"""A Celery app's settings for its broker, in our terms."""

import re
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

_HONOURED_OPTIONS = (
    "global_keyprefix",
    "visibility_timeout",
    "master_name",
    "sentinel_kwargs",
    "confirm_publish",
)
# With other values, tasks would sit under keys that we never read.
_LAYOUT_OPTIONS = {
    "priority_steps": [0, 3, 6, 9],
    "sep": "\x06\x16",
    "unacked_key": "unacked",
    "unacked_index_key": "unacked_index",
    "fanout_prefix": True,
}


def translate(celery: Any) -> dict[str, Any]:
    conf = celery.conf
    options = conf.broker_transport_options or {}
    return {
        "broker_url": _broker_url(conf),
        "broker_key_prefix": options.get("global_keyprefix", ""),
        "broker_timeout": max(conf.broker_connection_timeout or 0, 5),
        "visibility_timeout": options.get("visibility_timeout", 3600),
    }


def refusals(celery: Any) -> Iterator[str]:
    """Each setting with the reason why we will not start."""
    conf = celery.conf
    for option, value in (conf.broker_transport_options or {}).items():
        usual = _LAYOUT_OPTIONS.get(option, value)
        if (list(value) if option == "priority_steps" else value) != usual:
            yield f"broker_transport_options[{option!r}]: we would look under the wrong keys"
    for name, queue in celery.amqp.queues.items():
        if queue.exchange and queue.exchange.type == "fanout" and "amqp" not in _scheme(conf):
            yield f"task_queues: on Redis, a fanout exchange broadcasts past the queue {name!r}"
    if conf.broker_read_url != conf.broker_write_url:
        yield "broker_read_url: it differs from broker_write_url, and we use one broker"


def ignored_options(celery: Any) -> Iterator[str]:
    conf = celery.conf
    for option in conf.broker_transport_options or {}:
        if option not in _HONOURED_OPTIONS and option not in _LAYOUT_OPTIONS:
            yield f"broker_transport_options[{option!r}]"


def _scheme(conf: Any) -> str:
    return _broker_url(conf).partition(":")[0]


def _broker_url(conf: Any) -> str:
    given = conf.broker_read_url or "amqp://"
    urls = given.split(";") if isinstance(given, str) else list(given)
    query: dict[str, Any] = {}
    if tls := conf.broker_use_ssl:
        for name, value in tls.items() if isinstance(tls, dict) else ():
            if name.endswith("cert_reqs"):
                value = "none" if value in (ssl.CERT_NONE, "none", "CERT_NONE") else "required"
            if value and name != "server_hostname":
                query["ssl_" + name.removeprefix("ssl_")] = value
        urls = [re.sub(r"^(?:py)?(amqp|redis)://", r"\1s://", url) for url in urls]
    if master := (conf.broker_transport_options or {}).get("master_name"):
        query["master_name"] = master
    if urls[0].startswith("sentinel:"):
        own = (conf.broker_transport_options or {}).get("sentinel_kwargs") or {}
        # Under Celery, `broker_use_ssl` is for the master alone.
        query |= {"ssl": bool(tls), "sentinel_ssl": bool(own.get("ssl"))}
        for name, value in own.items():
            if name == "ssl_cert_reqs":
                value = "none" if value in (ssl.CERT_NONE, "none", "CERT_NONE") else "required"
            if value is not None and name.startswith(("username", "password", "ssl_")):
                query[f"sentinel_{name}"] = value
    if "amqp" in urls[0].partition(":")[0]:
        # Celery's own, even by default. With a shorter one, RabbitMQ would redeliver at-most-once
        # tasks after a silence that Celery's worker outlasts.
        query["heartbeat"] = int(conf.broker_heartbeat or 0)
    return ";".join(
        f"{url}{'&' if '?' in url else '?'}{urlencode(query)}" if query else url for url in urls
    )
