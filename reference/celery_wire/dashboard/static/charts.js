// Draws the overview's charts with Chart.js. The page has their points, and the CSS their colours.
"use strict";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${exact.format(seconds * 1000)} ms`;
  const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 600 ? [60, "min"] : [1, "s"];
  return `${compact.format(seconds / size)} ${unit}`;
}

function makeChart(canvas, unit) {
  const isTime = unit === "seconds";
  return new Chart(canvas, {
    type: "line",
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      plugins: {
        legend: { display: false },
        tooltip: {
          boxPadding: 4,
          callbacks: {
            label: ({ dataset, parsed: { y } }) =>
              `${dataset.label}: ${y === null ? "unknown" : isTime ? duration(y) : exact.format(y)}`,
          },
        },
      },
      scales: {
        x: {
          type: "time",
          time: { tooltipFormat: "HH:mm:ss", minUnit: "minute", displayFormats: { minute: "HH:mm" } },
          grid: { display: false },
          border: { display: false },
          ticks: { maxRotation: 0, maxTicksLimit: 6, autoSkipPadding: 16 },
        },
        y: {
          min: 0,
          suggestedMax: isTime ? 0.1 : 1,
          border: { display: false },
          grid: { drawTicks: false },
          ticks: {
            maxTicksLimit: 4,
            padding: 8,
            precision: unit === "whole" ? 0 : undefined,
            callback: (value) => (isTime ? duration(value) : compact.format(value)),
          },
        },
      },
    },
  });
}

function dataset(item, points) {
  const colour = getComputedStyle(item).color;
  const values = points.map((point) => point[item.dataset.series]);
  const isAlone = (index) => (values[index - 1] ?? null) === null && (values[index + 1] ?? null) === null;
  return {
    label: item.textContent,
    data: points.map((point, index) => ({ x: point.time * 1000, y: values[index] })),
    borderColor: colour,
    pointBackgroundColor: colour,
    backgroundColor: colour.replace("rgb(", "rgba(").replace(")", ", 0.12)"),
    fill: true,
    borderWidth: 2,
    cubicInterpolationMode: "monotone",
    pointRadius: ({ dataIndex }) => (isAlone(dataIndex) ? 1.5 : 0),
  };
}

function draw() {
  const source = document.getElementById("charts");
  if (!source) return;
  const points = JSON.parse(source.dataset.points);
  const end = points.length ? points.at(-1).time * 1000 : Date.now();
  for (const figure of source.querySelectorAll("figure")) {
    const canvas = figure.querySelector("canvas");
    const style = getComputedStyle(canvas);
    Object.assign(Chart.defaults.font, { family: style.fontFamily, size: 11 });
    const chart = Chart.getChart(canvas) ?? makeChart(canvas, figure.dataset.unit);
    const { x, y } = chart.options.scales;
    x.ticks.color = y.ticks.color = style.color;
    y.grid.color = style.borderTopColor;
    x.min = Math.min(end - 120_000, (points[0]?.time ?? Infinity) * 1000);
    x.max = end;
    chart.data.datasets = [...figure.querySelectorAll("[data-series]")].map((item) => dataset(item, points));
    chart.update();
  }
}

document.addEventListener("redraw", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
