// Tensors as numbers, curves and heat maps.

import { html, svg } from "./dom.js";
import { describe, formatNumber } from "./tensors.js";

const SEQUENTIAL = [
  [68, 1, 84],
  [59, 82, 139],
  [33, 145, 140],
  [94, 201, 98],
  [253, 231, 37],
];
const DIVERGING = [
  [33, 102, 172],
  [146, 197, 222],
  [247, 247, 247],
  [244, 165, 130],
  [178, 24, 43],
];
const MISSING = [128, 128, 128];
const MOST_NUMBERS = 2000;
const FEW = 8;

/** A tensor under its name, with a switch between its picture and its numbers. */
export function card(name, tensor) {
  const values = tensor.data.map(Number);
  const { shape } = tensor;
  const caption = html(
    "figcaption",
    {},
    html("span", { class: "name" }, name),
    html("span", { class: "type" }, describe(tensor)),
  );
  if (!shape.length)
    return html("figure", { class: "scalar" }, caption, html("output", {}, formatNumber(values[0], 7)));
  if (values.length <= FEW) return html("figure", {}, caption, numbers(values, shape));

  const extents = shape.filter((extent) => extent > 1);
  const picture = extents.length === 1 ? curve(values) : heatMaps(values, extents);
  const toggle = html("button", { "aria-pressed": false }, "Numbers");
  const figure = html("figure", {}, caption, picture);
  toggle.onclick = () => {
    toggle.ariaPressed = toggle.ariaPressed !== "true";
    figure.lastChild.replaceWith(toggle.ariaPressed === "true" ? numbers(values, shape) : picture);
  };
  caption.append(toggle);
  return figure;
}

export const cards = (tensors, label = (name) => name) =>
  html(
    "div",
    { class: "cards" },
    Object.entries(tensors).map(([name, tensor]) => card(label(name), tensor)),
  );

function numbers(values, shape) {
  const width = shape.length > 1 ? shape.at(-1) : 4;
  const shown = values.slice(0, MOST_NUMBERS);
  const rows = [];
  for (let start = 0; start < shown.length; start += width) {
    rows.push(
      html(
        "tr",
        {},
        shown.slice(start, start + width).map((value) => html("td", {}, formatNumber(value))),
      ),
    );
  }
  const rest = values.length - shown.length;
  return html("div", { class: "numbers" }, html("table", {}, rows), rest ? `and ${rest} more` : null);
}

function range(values) {
  const finite = values.filter(Number.isFinite);
  return finite.length ? [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))] : [0, 0];
}

/** Round values from `low` to `high`, about `count` of them. */
function ticks(low, high, count, smallest = 0) {
  const rough = Math.max((high - low) / count, smallest);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** `values` against `positions`, or against their indices. */
export function curve(
  values,
  { positions = values.map((_, i) => i), logarithmic = false, width = 320, height = 170 } = {},
) {
  const [left, right, top, bottom] = [50, width - 12, 10, height - 22];
  const heights = logarithmic ? values.map(Math.log10) : values;
  let [low, high] = range(heights);
  if (logarithmic) [low, high] = [Math.floor(low), Math.ceil(high)];
  const margin = high - low > 1e-9 * Math.abs(high) ? (high - low) / 20 : Math.abs(high) / 2 || 1;
  [low, high] = [low - margin, high + margin];
  const last = positions.at(-1) || 1;
  const x = (position) => left + ((right - left) * position) / last;
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);
  const pen = (i) => (Number.isFinite(heights[i - 1]) ? "L" : "M");
  const path = heights.map((value, i) => (Number.isFinite(value) ? `${pen(i)}${x(positions[i])} ${y(value)}h0` : ""));
  return svg(
    "svg",
    { class: "curve", viewBox: `0 0 ${width} ${height}`, role: "img" },
    ticks(low, high, 5, logarithmic ? 1 : 0).map((tick) => [
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg(
        "text",
        { x: left - 6, y: y(tick) + 4, "text-anchor": "end" },
        formatNumber(logarithmic ? 10 ** tick : tick, 4),
      ),
    ]),
    ticks(0, last, 6, 1).map((tick) => svg("text", { x: x(tick), y: height - 5, "text-anchor": "middle" }, tick)),
    svg("path", { d: path.join("") }),
  );
}

function colour(palette, fraction) {
  if (!Number.isFinite(fraction)) return MISSING;
  const place = fraction * (palette.length - 1);
  const below = Math.min(Math.floor(place), palette.length - 2);
  return palette[below].map((channel, c) => channel + (palette[below + 1][c] - channel) * (place - below));
}

function paint(fractions, columns, palette) {
  const canvas = html("canvas", { width: columns, height: fractions.length / columns, role: "img" });
  const image = new ImageData(canvas.width, canvas.height);
  fractions.forEach((fraction, i) => image.data.set([...colour(palette, fraction), 255], 4 * i));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The last two axes as a picture, with a slider over any others. Signed values are centred on zero. */
function heatMaps(values, extents) {
  const [rows, columns] = extents.slice(-2);
  let [low, high] = range(values);
  const signed = low < -0.1 * high && high > -0.1 * low;
  if (signed) [low, high] = [-Math.max(-low, high), Math.max(-low, high)];
  const palette = signed ? DIVERGING : SEQUENTIAL;
  const reading = html("output");

  const slice = (number) => {
    const part = values.slice(number * rows * columns, (number + 1) * rows * columns);
    const canvas = paint(
      part.map((value) => (value - low) / (high - low || 1)),
      columns,
      palette,
    );
    canvas.style.aspectRatio = Math.min(Math.max(columns / rows, 1), 4);
    canvas.onpointerleave = () => (reading.value = "");
    canvas.onpointermove = ({ offsetX, offsetY }) => {
      const row = Math.min(Math.floor((rows * offsetY) / canvas.clientHeight), rows - 1);
      const column = Math.min(Math.floor((columns * offsetX) / canvas.clientWidth), columns - 1);
      reading.value = `[${row}, ${column}] ${formatNumber(part[row * columns + column])}`;
    };
    return canvas;
  };

  const scale = paint(
    Array.from({ length: 64 }, (_, i) => i / 63),
    64,
    palette,
  );
  const legend = html("div", { class: "legend" }, formatNumber(low, 3), scale, formatNumber(high, 3), reading);
  const view = html("div", { class: "heat-map" }, slice(0), legend);
  const slices = values.length / (rows * columns);
  if (slices > 1) {
    const oninput = ({ target }) => view.firstChild.replaceWith(slice(target.valueAsNumber));
    view.append(html("input", { type: "range", "aria-label": "Slice", max: slices - 1, value: 0, oninput }));
  }
  return view;
}
