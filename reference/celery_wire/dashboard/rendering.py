"""Filling in templates. Every value becomes text: markup and control characters are escaped."""

import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.responses import HTMLResponse

from celery_wire.protocol.text import printable

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1 if value >= 1 else 2):g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if 0 < seconds < 0.9995:
        return f"{max(seconds * 1000, 1):.0f} ms"
    # In the largest unit of which there are two, so that 90 s is not cut down to 1 min.
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), _UNITS[-1])
    return f"{max(seconds, 0) / size:,.0f} {unit}"


def relative(moment: float) -> str:
    ahead = moment - time.time()
    if abs(ahead) < 1:
        return "now"
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def in_utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(min(max(moment, 0), 2**37), UTC):%Y-%m-%d %H:%M:%S} UTC"


def link(path: str, **parameters: Any) -> str:
    given = {name: printable(str(value)) for name, value in parameters.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _as_text(value: Any) -> Any:
    # What a macro returns is markup, which is a subclass of str.
    return printable(value) if type(value) is str else value


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("celery_wire.dashboard"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    each.__name__: each for each in (number, plural, duration, relative, in_utc, printable)
}
TEMPLATES.globals["link"] = link


def render(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    page = TEMPLATES.get_template(template).render(values)
    return HTMLResponse(page.encode(errors="backslashreplace"), status)
