// Lines, points and bars, drawn by uPlot at the width that they are given.

import { html } from "../page/dom.js";
import { counted, hint } from "../page/widgets.js";
import { brief } from "../tensors/numbers.js";
import { doubles } from "../tensors/tensor.js";
import uPlot from "../vendor/uplot.js";
import { axis, colour, linear, logarithmic, span, widest } from "./axes.js";

const COLOURS = 6;
const DARK = matchMedia("(prefers-color-scheme: dark)");

/** A value with no finite neighbour is on no line, so it is drawn as a point. */
function isolated(plot, index) {
  const values = plot.data[index];
  const alone = [...values.keys()].filter((i) => values[i] != null && values[i - 1] == null && values[i + 1] == null);
  return alone.length ? alone : null;
}

function seriesOptions({ label = "value", y, style = "line", hue }, position, order) {
  const stroke = colour(hue ?? `series-${position % COLOURS}`);
  const value = (_plot, _placed, _series, i) => (i == null ? "" : brief(y[order[i]], 7));
  const styles = {
    line: { width: 1.75, points: { show: false, filter: isolated, size: 4, fill: stroke } },
    trace: { width: 0.75, alpha: 0.8, points: { show: false } },
    edge: { width: 0.5, points: { show: false } },
    points: { paths: () => null, points: { show: true, size: y.length > 2000 ? 2 : 5, width: 0, fill: stroke } },
    bars: { paths: uPlot.paths.bars({ size: [1, Infinity], gap: 1 }), width: 0, fill: stroke, points: { show: false } },
  };
  return { label, stroke, value, ...styles[style] };
}

/** With a margin, and with some room even if all the values are equal. */
function padded(low, high, share) {
  const margin = high - low > 1e-13 * Math.abs(high) ? (high - low) * share : Math.abs(high) / 10 || 1;
  return [low - margin, high + margin];
}

function plotOf({ x, series, xLabel, height = 170, isLogarithmic, isBare, hasLegend = true, band }, width) {
  const positions = x ?? doubles(series[0].y.length, (i) => i);
  const order = [...positions.keys()].filter((i) => Number.isFinite(positions[i]));
  if (x) order.sort((a, b) => x[a] - x[b]);
  const across = linear([positions], positions.every(Number.isInteger));
  const up = isLogarithmic ? logarithmic() : linear(series.map(({ y }) => y));
  const placed = (values, scale) => order.map((i) => (Number.isFinite(values[i]) ? scale.place(values[i]) : null));
  const data = [placed(positions, across), ...series.map(({ y }) => placed(y, up))];

  const hasBars = series[0].style === "bars";
  const xMargin = hasBars ? 0.6 / Math.max(positions.length - 1, 1) : 0.015;
  const xLabelWidth = (_plot, _axis, low, high) =>
    widest([low, high].map((end) => across.label(end, (high - low) / 20)));
  const options = {
    width,
    height,
    padding: isBare ? [2, 0, 2, 0] : [8, xLabelWidth(0, 0, ...span(data[0])) / 2 + 6, 0, 0],
    legend: { show: hasLegend && !isBare },
    cursor: { show: !isBare },
    scales: {
      x: { time: false, range: (_, low, high) => padded(low, high, xMargin) },
      y: { range: (_, low, high) => (hasBars ? [0, high * 1.05] : padded(low ?? 0, high ?? 0, 0.06)) },
    },
    axes: [
      axis(across, xLabel, { show: !isBare, size: 22, space: (...view) => Math.max(xLabelWidth(...view) + 16, 44) }),
      axis(up, undefined, { show: !isBare, space: 28, size: (_, labels) => Math.ceil(widest(labels)) + 12 }),
    ],
    series: [
      {
        label: xLabel ?? "index",
        value: (_plot, _placed, _series, i) => (i == null ? "" : brief(positions[order[i]], 7)),
      },
      ...series.map((each, position) => seriesOptions(each, position, order)),
    ],
    bands: band ? [{ series: band.map((position) => position + 1), fill: `${colour("series-0")}33` }] : [],
  };
  return [options, data];
}

class Chart extends HTMLElement {
  #plot;
  #observer = new ResizeObserver(() => requestAnimationFrame(() => this.#fit()));
  #erase = () => (this.#plot = void this.#plot?.destroy());
  #redraw = () => (this.#erase(), this.#fit());

  connectedCallback() {
    this.#observer.observe(this);
    DARK.addEventListener("change", this.#redraw);
    this.#fit();
  }

  disconnectedCallback() {
    this.#observer.disconnect();
    DARK.removeEventListener("change", this.#redraw);
    this.#erase();
  }

  #fit() {
    const width = this.clientWidth;
    if (!width || width === this.#plot?.width) return;
    if (this.#plot) this.#plot.setSize({ width, height: this.#plot.height });
    else this.#plot = new uPlot(...plotOf(this.description, width), this);
  }
}
customElements.define("gradpipe-chart", Chart);

/**
 * Each of `series` has `y`, and perhaps a `label`, a `style` and a `hue`. Without `x`, they go by their index.
 * `band` gives the positions of two series, the upper first, between which to shade.
 */
export function chart(label, description) {
  const element = Object.assign(html("gradpipe-chart", { role: "img", "aria-label": label }), { description });
  element.style.minHeight = `${description.height ?? 170}px`;
  const count = (total, { y }) => y.reduce((sum, value) => sum + !Number.isFinite(value), total);
  const missing = description.isBare ? 0 : description.series.reduce(count, 0);
  return [element, missing > 0 && hint(`Not drawn: ${counted(missing, "value")}, NaN or infinite.`)];
}
