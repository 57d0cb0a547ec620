"""Samples as a Markdown table."""

from statistics import median

from benchmarks.speed.libraries import LIBRARIES
from benchmarks.speed.round import Samples


def render(samples: Samples, libraries: list[str]) -> str:
    """Each cell is a median, with half the range of the runs as a share of it."""
    rows = [
        ["Measure", *(LIBRARIES[library] for library in libraries), "To Celery"],
        ["---", *["--:"] * (len(libraries) + 1)],
    ]
    for row, values in samples.items():
        cells = [_cell(values[library]) if library in values else "" for library in libraries]
        rows.append([row, *cells, _ratio(values)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: list[float]) -> str:
    middle = median(values)
    text = f"{middle:,.0f}" if middle >= 20 else f"{middle:.2f}"
    if len(values) == 1 or not middle:
        return text
    return f"{text} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def _ratio(values: dict[str, list[float]]) -> str:
    if "reference" not in values or not (celery := median(values.get("celery", [0]))):
        return ""
    return f"{median(values['reference']) / celery:.2f}x"
