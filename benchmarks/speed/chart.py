"""The rates of draining as a bar chart."""

from pathlib import Path
from statistics import median

from benchmarks.speed.libraries import LIBRARIES
from benchmarks.speed.measures.draining import RATE_ROW
from benchmarks.speed.round import Samples


def save(by_broker: dict[str, Samples], libraries: list[str], path: Path) -> None:
    from matplotlib.figure import Figure  # Only the `bench` dependency group has it.

    names = [LIBRARIES[library] for library in libraries]
    colors = ["#2b7a4b" if library == "reference" else "#9aa5b1" for library in libraries]
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    panels = figure.subplots(1, len(by_broker), sharex=True, squeeze=False)[0]
    for panel, (broker, samples) in zip(panels, by_broker.items(), strict=True):
        rates = [median(samples[RATE_ROW][library]) for library in libraries]
        bars = panel.barh(names, rates, color=colors)
        panel.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3)
        panel.set_title(f"{broker}: tasks drained a second", fontsize=10)
        panel.invert_yaxis()
        panel.locator_params(axis="x", nbins=4)
        panel.margins(x=0.18)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
