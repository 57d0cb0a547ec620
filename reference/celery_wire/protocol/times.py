"""Times as the wire has them, and as callers give them."""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

from celery_wire.errors import ConfigurationError

T = TypeVar("T")

# A number is in seconds.
Duration = float | timedelta


def as_seconds(value: timedelta | T) -> float | T:
    """A timedelta as seconds, which are whole if they can be. Any other value stays."""
    if not isinstance(value, timedelta):
        return value
    return value.total_seconds() if value.microseconds else value // timedelta(seconds=1)


def parse_time(text: str) -> datetime:
    """Read an ISO 8601 time with any offset (LIFE-012). Without one it is UTC (LIFE-013)."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def format_time(moment: datetime | None) -> str | None:
    return moment.isoformat() if moment else None


def resolve_time(option: str, value: object, now: float) -> datetime | None:
    """Turn an option that is a time, or seconds from now, into a time with an offset (LIFE-009).

    A time without a zone is refused (LIFE-010).
    """
    if value is None:
        return None
    try:
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if isinstance(value, int | float):
            return datetime.fromtimestamp(now + value, UTC)
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
    except (ValueError, OverflowError, OSError) as error:
        raise ConfigurationError(f"{option}={value!r} is not a usable time: {error}") from None
    if not isinstance(value, datetime):
        raise ConfigurationError(f"{option} must be a datetime or seconds, not {value!r}")
    if value.utcoffset() is None:
        raise ConfigurationError(
            f"{option}={value.isoformat()} has no time zone, so workers would guess at it: "
            "use an aware datetime, such as datetime.now(UTC)"
        )
    return value
