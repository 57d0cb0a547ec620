"""The forms of a crontab's field that Celery takes and cron does not, written as cron's.

A field that cron takes stays as it is, since beat knows a schedule by its text.
"""

import re
from collections.abc import Iterable, Sequence

Field = str | int | Iterable[int]

_MONTHS = "january february march april may june july august september october november december"
_DAYS = "sunday monday tuesday wednesday thursday friday saturday"
# The first value, the last value and the names of each field, in cron's order.
_FIELDS = (0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 6, _DAYS)


def cron_fields(fields: Sequence[Field]) -> list[str]:
    return [_field(field, *kind) for field, kind in zip(fields, _FIELDS, strict=True)]


def _field(field: Field, first: int, last: int, names: str) -> str:
    if not isinstance(field, str):
        return ",".join(map(str, sorted(field))) if isinstance(field, Iterable) else str(field)
    numbers = {name[:3]: number for number, name in enumerate(names.split(), first)}

    def shortened(word: re.Match[str]) -> str:
        is_name = any(name.startswith(word[0].lower()) for name in names.split())
        return word[0][:3] if is_name else word[0]

    def unwrapped(part: str) -> str:
        """A range such as 22-2 goes on past the last value."""
        if not (found := re.fullmatch(r"(\w+)-(\w+)(?:/([1-9]\d*))?", part)):
            return part
        start, end = (
            int(w) if w.isdecimal() else numbers.get(w.lower(), -1) for w in found.group(1, 2)
        )
        if not first <= end < start <= last:
            return part
        values = [*range(start, last + 1), *range(first, end + 1)][:: int(found[3] or 1)]
        return ",".join(map(str, sorted(values)))

    text = re.sub(r"[A-Za-z]{4,}", shortened, field)
    return ",".join(unwrapped(part.strip()) for part in text.split(","))
