"""Samples as a Markdown table, and as a chart."""

from pathlib import Path
from statistics import median

from benchmarks.speed.measures import LIBRARIES

Samples = dict[str, dict[str, list[float]]]
NAMES = {"reference": "Celery Wire", "celery": "Celery", "dramatiq": "dramatiq", "taskiq": "taskiq"}


def table(samples: Samples) -> str:
    """Each cell is a median, with half the range of the runs as a share of it."""
    rows = [["Measure", *NAMES.values(), "To Celery"], ["---", *["--:"] * (len(NAMES) + 1)]]
    for measure, values in samples.items():
        cells = [_cell(values[library]) if library in values else "" for library in LIBRARIES]
        has_both = "celery" in values and "reference" in values
        ratio = f"{median(values['reference']) / median(values['celery']):.2f}x" if has_both else ""
        rows.append([measure, *cells, ratio])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: list[float]) -> str:
    middle = median(values)
    text = f"{middle:,.0f}" if middle >= 20 else f"{middle:.2f}"
    return f"{text} ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 else text


def chart(by_broker: dict[str, Samples], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.4), layout="constrained")
    panels = figure.subplots(1, len(by_broker), sharex=True, squeeze=False)[0]
    for panel, (broker, samples) in zip(panels, by_broker.items(), strict=True):
        rates = [median(samples["Draining (tasks/s)"][library]) for library in LIBRARIES]
        bars = panel.barh(list(NAMES.values()), rates, color=["#2b7a4b", *["#9aa5b1"] * 3])
        panel.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3)
        panel.set_title(f"{broker}: tasks drained a second", fontsize=10)
        panel.invert_yaxis()
        panel.margins(x=0.18)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
