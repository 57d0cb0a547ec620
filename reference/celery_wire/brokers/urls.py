"""Checking URLs, and showing them without their passwords."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from celery_wire.errors import ConfigurationError

AMQP_SCHEMES = ("amqp", "amqps", "pyamqp")
REDIS_SCHEMES = ("redis", "rediss")


def redact(url: str) -> str:
    """Goes by text alone, since a URL that cannot be parsed still holds a password."""
    url = re.sub(r"(?i)(password=)[^&]*", r"\1**", url)
    credentials, at, place = url.rpartition("@")
    if not at:
        return url
    user = re.match(r"(\w[\w+]*://)([^:]*:)?", credentials)
    return f"{user[0] if user else ''}**@{place}"


def check_url(what: str, url: str, schemes: Sequence[str]) -> str:
    """Return the URL's scheme."""
    scheme = url.partition("://")[0]
    if scheme not in schemes:
        expected = ", ".join(f"{name}://" for name in schemes)
        raise bad_url(what, url, f"it must start with one of {expected}")
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.fragment or ("@" in parts.query and "@" not in parts.netloc):
            raise bad_url(what, url, "percent-encode any /, ? or # in the password")
        _ = parts.port
    except ConfigurationError:
        raise
    except ValueError:
        # The parser's own message can quote part of the password.
        raise bad_url(what, url, "its host or port is not valid") from None
    return scheme


def bad_url(what: str, url: str, cause: str) -> ConfigurationError:
    # Without its host, "user:password" looks like "host:port".
    shown = re.sub(r"(://[^:@/]*:)(?!\d+(/|$))[^@]*$", r"\1**", redact(url))
    return ConfigurationError(f"the {what} URL {shown!r} cannot be used: {cause}")
