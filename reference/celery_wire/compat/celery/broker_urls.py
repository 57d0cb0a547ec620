"""Where a Celery app's own kombu connection would connect to, written as a URL of ours."""

import inspect
import ssl
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, Literal
from urllib.parse import quote, urlencode

import redis
import redis.asyncio
from kombu.utils.url import url_to_parts

from celery_wire.brokers.rabbitmq.connection import LOGIN_METHODS
from celery_wire.errors import ConfigurationError

Transport = Literal["amqp", "redis", "sentinel"]

_TRANSPORTS: dict[Any, Transport] = {
    **dict.fromkeys(("amqp", "amqps", "pyamqp", "librabbitmq"), "amqp"),
    **dict.fromkeys(("redis", "rediss"), "redis"),
    "sentinel": "sentinel",
}
_AMQP_TLS_OPTIONS = ("ca_certs", "certfile", "keyfile", "ciphers", "cert_reqs", "server_hostname")
# The worker's connections take fewer than kombu's blocking ones.
_REDIS_TLS_OPTIONS = inspect.signature(redis.asyncio.SSLConnection).parameters
# Our client's own context has the same effect.
_USUAL_TLS_VERSIONS = (ssl.PROTOCOL_TLS, ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLSv1_2)


def connection_of(celery: Any, url: Any) -> Any:
    """As Celery's worker makes it. Nothing connects."""
    try:
        # With a shorter heartbeat than Celery's, RabbitMQ would redeliver at-most-once tasks after
        # a silence that Celery's worker outlasts.
        return celery.connection_for_read(url, heartbeat=celery.conf.broker_heartbeat)
    except (KeyError, ValueError, ImportError):
        # The parser's own message can quote part of the password.
        raise ConfigurationError("broker_url: its scheme, port or an option is not valid") from None
    except TypeError as error:
        raise ConfigurationError(f"broker_url: kombu refuses an option: {error}") from None


def transport_of(connection: Any) -> Transport:
    if (name := connection.transport_cls) not in _TRANSPORTS:
        raise ConfigurationError(
            f"broker_transport: we have kombu's transports for Redis and RabbitMQ, and not {name!r}"
        )
    return _TRANSPORTS[name]


def url_of(connection: Any) -> str:
    """Raises ConfigurationError, which starts with a setting's name, if no URL can say the same."""
    transport = transport_of(connection)
    if callable(connection.password) or getattr(connection, "credential_provider", None):
        raise ConfigurationError("broker_password: we log in with a fixed password")
    write = {"amqp": _amqp_url, "redis": _redis_url, "sentinel": _sentinel_url}[transport]
    return ";".join(dict.fromkeys(map(write, _nodes(connection))))


def _nodes(connection: Any) -> Iterator[Any]:
    """The same connection each time, switched to the next URL of its list as in a failover."""
    yield connection
    for url in connection.alt[1:]:
        connection.switch(url.strip())
        yield connection


def _amqp_url(node: Any) -> str:
    # py-amqp gets the transport options as arguments, over those that kombu has worked out.
    given = {
        name: node.transport_options.get(name, getattr(node, name))
        for name in ("userid", "password", "virtual_host", "ssl", "heartbeat", "login_method")
    }
    query: dict[str, Any] = {"heartbeat": int(float(given["heartbeat"] or 0))}
    if method := given["login_method"]:
        if method not in LOGIN_METHODS:
            raise ConfigurationError(f"broker_login_method: we have {', '.join(LOGIN_METHODS)}")
        query["login_method"] = method
    uses_tls = given["ssl"] or node.transport_cls == "amqps"
    if uses_tls:
        query |= _amqp_tls(given["ssl"] if isinstance(given["ssl"], Mapping) else {})
    login = _login(given["userid"], given["password"])
    path = "" if given["virtual_host"] == "/" else quote(given["virtual_host"], safe="")
    return _url("amqps" if uses_tls else "amqp", login + _address(node), path, query)


def _amqp_tls(given: Mapping[str, Any]) -> dict[str, Any]:
    # kombu leaves `ssl_` in front of those that come from the URL.
    options = {name.removeprefix("ssl_"): value for name, value in given.items()}
    query: dict[str, Any] = {}
    for name, value in options.items():
        if name == "version" and value in _USUAL_TLS_VERSIONS:
            continue
        if value and name not in _AMQP_TLS_OPTIONS:
            raise ConfigurationError(f"broker_use_ssl: we have no TLS option {name!r}")
        if value is not None and name in _AMQP_TLS_OPTIONS:
            query[f"ssl_{name}"] = _cert_reqs(value) if name == "cert_reqs" else value
    # py-amqp checks the host's name only if this is there. None stands for the URL's host.
    if "server_hostname" not in options:
        query["ssl_check_hostname"] = "false"
    return query


def _redis_url(node: Any) -> str:
    query = _client_name(node)
    if "://" in (node.hostname or ""):
        scheme, _, _, user, password, path, own = url_to_parts(node.hostname)
        if scheme != "socket":
            raise ConfigurationError(f"broker_url: kombu has no redis+{scheme}://")
        if "credential_provider" in own:
            raise ConfigurationError("broker_url: we have no credential_provider")
        query |= {"virtual_host": _database(own.get("virtual_host", node.virtual_host))}
        return _url("redis+socket", _login(user, password), quote(path or ""), query)
    tls = _redis_tls(node.ssl)
    scheme = "rediss" if tls or node.transport_cls == "rediss" else "redis"
    place = _login(node.userid, node.password) + _address(node)
    return _url(scheme, place, _database(node.virtual_host), query | tls)


def _sentinel_url(node: Any) -> str:
    options = node.transport_options
    if not options.get("master_name"):
        raise ConfigurationError("broker_transport_options: Sentinel needs a 'master_name'")
    query = {
        name: options[name] for name in ("master_name", "min_other_sentinels") if options.get(name)
    }
    # `broker_use_ssl` is for the master alone.
    tls, own = _redis_tls(node.ssl), options.get("sentinel_kwargs") or {}
    query |= _client_name(node) | tls | {"ssl": bool(tls), "sentinel_ssl": bool(own.get("ssl"))}
    if own.get("credential_provider"):
        raise ConfigurationError("broker_transport_options: we have no credential_provider")
    login = {name: own[name] for name in ("username", "password", "client_name") if own.get(name)}
    own_tls = {name: value for name, value in own.items() if name.startswith("ssl_")}
    if own.get("ssl"):
        login |= _redis_tls({"ssl_cert_reqs": "required"} | own_tls)
    query |= {f"sentinel_{name}": value for name, value in login.items()}
    place = _login(node.userid, node.password) + _address(node)
    return _url("sentinel", place, _database(node.virtual_host), query)


def _redis_tls(given: Any) -> dict[str, Any]:
    """kombu uses TLS on Redis only if it has options for it, and so not for a plain True."""
    if not (given and isinstance(given, Mapping)):
        return {}
    query: dict[str, Any] = {"ssl_check_hostname": redis.VERSION >= (6,)}
    for name, value in given.items():
        if value and name not in _REDIS_TLS_OPTIONS:
            raise ConfigurationError(f"broker_use_ssl: redis.asyncio has no TLS option {name!r}")
        if name == "ssl_cert_reqs":
            query[name] = _cert_reqs(value)
        elif name == "ssl_min_version" and value:
            query[name] = int(value)
        elif name == "ssl_check_hostname":
            query[name] = bool(value)
        elif value and isinstance(value, str | PathLike):
            query[name] = value
        elif value:
            raise ConfigurationError(f"broker_use_ssl: we can pass on {name!r} only as text")
    return query


def _cert_reqs(value: Any) -> str:
    """For a client, "optional" means the same as "required"."""
    return "none" if value in (None, ssl.CERT_NONE, "none", "CERT_NONE") else "required"


def _client_name(node: Any) -> dict[str, Any]:
    name = node.transport_options.get("client_name")
    return {"client_name": name} if name else {}


def _database(virtual_host: Any) -> str:
    return str(virtual_host or "").strip("/") or "0"


def _login(user: str | None, password: str | None) -> str:
    if not (user or password):
        return ""
    return f"{quote(user or '', safe='')}:{quote(password or '', safe='')}@"


def _address(node: Any) -> str:
    host = node.hostname or "localhost"
    # Without a scheme, kombu takes `broker_host` as it is, with any port.
    bracketed = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
    return f"{bracketed}:{node.port}" if node.port else bracketed


def _url(scheme: str, place: str, path: str, query: Mapping[str, Any]) -> str:
    return f"{scheme}://{place}/{path}" + (f"?{urlencode(query)}" if query else "")
