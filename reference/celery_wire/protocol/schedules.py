"""When periodic tasks are due, and the record of when they last were."""

import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from msgspec import Struct

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.safety.beat_state import (
    EntryState,
)

# Without catch-up, a tick is still sent if it is no later than a change of leader can make it.
_GRACE_SECONDS = 30.0


class crontab(Struct, frozen=True):
    """A cron expression, whole or field by field, in a time zone. The default zone is the app's."""

    minute: str | int = "*"
    hour: str | int = "*"
    day_of_week: str | int = "*"
    day_of_month: str | int = "*"
    month_of_year: str | int = "*"
    timezone: str | None = None


class Interval(Struct, frozen=True):
    seconds: float

    def __str__(self) -> str:
        return f"every {self.seconds:.15g} s"

    def next_after(self, moment: float) -> float:
        return moment + self.seconds

    def latest(self, last: float, now: float) -> float:
        return last + (now - last) // self.seconds * self.seconds


class Cron(Struct, frozen=True):
    expression: str
    zone: ZoneInfo
    # Celery's fields ask for both the day of the month and the weekday. An expression, for either.
    weekdays: frozenset[int] = frozenset(range(7))

    def __str__(self) -> str:
        weekdays = f" on weekdays {sorted(self.weekdays)}" if len(self.weekdays) < 7 else ""
        return f"{self.expression}{weekdays} ({self.zone})"

    def next_after(self, moment: float) -> float:
        # cronsim runs a fixed time once when clocks change, but only if it is given no seconds.
        start = datetime.fromtimestamp(moment - 60, self.zone)
        seconds = sorted(CronSim(self.expression, start).seconds)
        for minute in CronSim(" ".join(self.expression.split()[-5:]), start):
            for second in seconds if minute.isoweekday() % 7 in self.weekdays else ():
                if (tick := minute.timestamp() + second) > moment:
                    return tick
        return math.inf

    def latest(self, last: float, now: float) -> float:
        """No tick lies between the latest one and now, so now serves as well."""
        return now


Schedule = Interval | Cron


def read_schedule(given: object, default_zone: str) -> Schedule:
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
    zone, fields = read_zone(given.timezone or default_zone), str(given.minute).split()
    if len(fields) > 1 and given != crontab(given.minute, timezone=given.timezone):
        raise ConfigurationError("a crontab takes a whole expression or single fields, not both")
    weekdays = frozenset(range(7))
    try:
        if len(fields) == 1:
            fields += map(
                str, (given.hour, given.day_of_month, given.month_of_year, given.day_of_week)
            )
            if "*" not in (fields[2], fields[4]):
                week = CronSim(f"0 0 * * {fields[4]}", datetime(2000, 1, 1))
                weekdays, fields[4] = frozenset(next(week).isoweekday() % 7 for _ in range(7)), "*"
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
    state: EntryState
    send: bool = False
    # Whether any tick goes by without a run of its own.
    skipped: bool = False


def advance(
    schedule: Schedule, state: EntryState | None, catch_up: bool, now: float
) -> TickDecision:
    """What to do about one entry now. A new or changed schedule counts from now."""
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
