"""Schedules, and the rule that decides when a periodic task is due."""

import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from msgspec import Struct

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.cron_fields import Field, cron_fields
from celery_wire.protocol.safety.beat_state import EntryState

# Without catch-up, a tick that is at most this late is still sent. That covers the time that a
# standby beat needs to take the lock.
_GRACE_SECONDS = 30.0


class crontab(Struct, frozen=True):
    """A cron expression, whole or field by field, in a time zone.

    A field is a number, a list, or text such as `"*/15"`, `"22-2"` or `"sat,sun"`.

    Attributes:
        minute: From 0 to 59. Given alone, it can be a whole expression, such as `"0 7 * * 1"`.
        hour: From 0 to 23.
        day_of_week: A name, or from 0 for Sunday to 6.
        day_of_month: From 1 to 31.
        month_of_year: A name, or from 1 to 12.
        timezone: A name such as `"Europe/Oslo"`. The default is the app's `timezone`.
    """

    minute: Field = "*"
    hour: Field = "*"
    day_of_week: Field = "*"
    day_of_month: Field = "*"
    month_of_year: Field = "*"
    timezone: str | None = None


class Interval(Struct, frozen=True):
    """A schedule that ticks at a fixed interval."""

    seconds: float

    def __str__(self) -> str:
        return f"every {self.seconds:.15g} s"

    def next_after(self, moment: float) -> float:
        return moment + self.seconds

    def latest(self, last: float, now: float) -> float:
        """The time of the latest tick up to `now`, counting from the tick at `last`."""
        return last + (now - last) // self.seconds * self.seconds


class Cron(Struct, frozen=True):
    """A schedule that ticks at the times of a cron expression."""

    expression: str
    zone: ZoneInfo
    # If both a day of the month and a weekday are given, a cron expression matches either, but
    # Celery's separate fields must both match. For those, the weekdays are checked apart.
    weekdays: frozenset[int] = frozenset(range(7))

    def __str__(self) -> str:
        weekdays = f" on weekdays {sorted(self.weekdays)}" if len(self.weekdays) < 7 else ""
        return f"{self.expression}{weekdays} ({self.zone})"

    def next_after(self, moment: float) -> float:
        # cronsim yields a fixed time exactly once across a daylight saving change, but only for an
        # expression without seconds. So the seconds are added here.
        start = datetime.fromtimestamp(moment - 60, self.zone)
        seconds = sorted(CronSim(self.expression, start).seconds)
        for minute in CronSim(" ".join(self.expression.split()[-5:]), start):
            for second in seconds if minute.isoweekday() % 7 in self.weekdays else ():
                if (tick := minute.timestamp() + second) > moment:
                    return tick
        return math.inf

    def latest(self, last: float, now: float) -> float:
        """`now` in place of the latest tick: both have the same next tick."""
        return now


Schedule = Interval | Cron


def read_schedule(given: object, default_zone: str) -> Schedule:
    """Turn seconds, a timedelta, a cron expression or a crontab into a schedule."""
    if isinstance(given, timedelta):
        given = given.total_seconds()
    if isinstance(given, int | float) and not isinstance(given, bool) and 0 < given < 2**32:
        return Interval(given)
    if isinstance(given, str):
        if len(given.split()) < 2:
            raise ConfigurationError(f"{given!r} is no cron expression: it needs five fields")
        given = crontab(given)
    if not isinstance(given, crontab):
        raise ConfigurationError(f"a schedule is seconds, a timedelta or a crontab, not {given!r}")
    zone = read_zone(given.timezone or default_zone)
    # Spaces beside commas do not separate fields.
    fields = given.minute.replace(", ", ",").split() if isinstance(given.minute, str) else []
    if len(fields) > 1 and given != crontab(given.minute, timezone=given.timezone):
        raise ConfigurationError("a crontab takes a whole expression or single fields, not both")
    weekdays = frozenset(range(7))
    try:
        if len(fields) <= 1:
            own = given.minute, given.hour, given.day_of_month, given.month_of_year
            fields = cron_fields([*own, given.day_of_week])
            if "*" not in (fields[2], fields[4]):
                week = CronSim(f"0 0 * * {fields[4]}", datetime(2000, 1, 1))
                weekdays, fields[4] = frozenset(next(week).isoweekday() % 7 for _ in range(7)), "*"
        else:
            fields[-5:] = cron_fields(fields[-5:]) if len(fields) >= 5 else fields
        cron = Cron(" ".join(fields), zone, weekdays)
        if cron.next_after(946_684_800) == math.inf:
            raise CronSimError("it never comes")
    except CronSimError as error:
        raise ConfigurationError(f"bad cron expression {' '.join(fields)!r}: {error}") from None
    return cron


def read_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigurationError(f"unknown time zone {name!r}") from None


class TickDecision(Struct, frozen=True):
    """Whether beat sends an entry now, and the state to store for it."""

    state: EntryState
    send: bool = False
    # Whether at least one tick was missed, and gets no run of its own.
    skipped: bool = False


def advance(
    schedule: Schedule, state: EntryState | None, catch_up: bool, now: float
) -> TickDecision:
    """Decide whether an entry is sent now. A new or changed schedule counts from now."""
    if state is None or state.schedule != str(schedule):
        return TickDecision(EntryState(str(schedule), now))
    if (due := schedule.next_after(state.last)) > now:
        return TickDecision(state)
    several = schedule.next_after(due) <= now
    latest = schedule.latest(state.last, now) if several else due
    if isinstance(schedule, Cron):
        send = catch_up or schedule.next_after(max(state.last, now - _GRACE_SECONDS)) <= now
    else:
        send = catch_up or now - latest <= _GRACE_SECONDS
    return TickDecision(EntryState(state.schedule, latest), send, several or not send)
