"""Checking URLs, and showing them without their passwords."""

import encodings.idna  # noqa: F401 (After --uid, the process may be unable to read it.)
import os
import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlsplit

from celery_wire.errors import ConfigurationError

AMQP_SCHEMES = ("amqp", "amqps", "pyamqp")
REDIS_SCHEMES = ("redis", "rediss", "sentinel", "redis+socket")
_TLS_SCHEMES = ("amqps", "rediss", "sentinel")
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def split_urls(urls: str) -> list[str]:
    """Several nodes of one broker are given as URLs with semicolons between."""
    return re.split(r";\s*(?=[\w+]+://)", urls)


def redact(urls: str) -> str:
    return ";".join(map(_redact, split_urls(urls)))


def _redact(url: str) -> str:
    """Goes by text alone, since a URL that cannot be parsed still holds a password."""
    url = re.sub(r"(?i)(password=)[^&]*", r"\1**", url)
    credentials, at, place = url.rpartition("@")
    if not at:
        return url
    user = re.match(r"(\w[\w+]*://)([^:]*:)?", credentials)
    return f"{user[0] if user else ''}**@{place}"


def check_url(what: str, urls: str, schemes: Sequence[str]) -> str:
    """Return the scheme."""
    first, *others = [_check_url(what, url, schemes) for url in split_urls(urls)]
    family = AMQP_SCHEMES if first in AMQP_SCHEMES else (first,)
    if not set(others) <= set(family):
        raise bad_url(what, urls, "a list must be all of RabbitMQ nodes, or all of one scheme")
    return first


def _check_url(what: str, url: str, schemes: Sequence[str]) -> str:
    scheme = url.partition("://")[0]
    if scheme not in schemes:
        expected = ", ".join(f"{name}://" for name in schemes)
        raise bad_url(what, url, f"it must start with one of {expected}")
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:
            raise bad_url(what, url, "percent-encode any @, /, ? or # in a password or option")
        _ = parts.port, (parts.hostname or "").encode("idna")
    except ConfigurationError:
        raise
    except ValueError:
        # The parser's own message can quote part of the password.
        raise bad_url(what, url, "its host or port is not valid") from None
    # The ssl module would say "No such file or directory", and not which.
    for option, path in parse_qsl(parts.query):
        is_file = option.removeprefix("sentinel_") in _FILE_OPTIONS
        if is_file and scheme in _TLS_SCHEMES and not os.path.isfile(path):
            raise bad_url(what, url, f"there is no file {path!r} for {option}")
    return scheme


def bad_url(what: str, url: str, cause: str) -> ConfigurationError:
    # Without its host, "user:password" looks like "host:port".
    hidden = (
        re.sub(r"(://[^:@/]*:)(?!\d+([/?]|$))[^@]*$", r"\1**", _redact(each))
        for each in split_urls(url)
    )
    shown = ";".join(hidden)
    return ConfigurationError(f"the {what} URL {shown!r} cannot be used: {cause}")
