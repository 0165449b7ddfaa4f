// A sample's results: its summary, and each element's histogram and traces.

import { declaredInputs } from "../data/declared.js";
import { html, show, whenSeen } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { actionRow, button, heading, hint, table } from "../page/widgets.js";
import { span } from "../plots/axes.js";
import { figure, pictureButton } from "../plots/card.js";
import { chart } from "../plots/chart.js";
import { rowsToCsv, toNpy } from "../tensors/formats.js";
import { elementText, toError } from "../tensors/numbers.js";
import { decodeAll, doubles, elementName, magnitudes, sizeOf, strided } from "../tensors/tensor.js";
import { adoptButton } from "./adopting.js";
import { elementRows } from "./estimates.js";
import { overlay } from "./overlay.js";

const [BINS, PLOTS_AT_ONCE, MOST_LISTED] = [30, 6, 200];
const STATISTICS = ["mean", "sd", "ess_bulk", "ess_tail", "r_hat"];

const oneDraw = ({ shape }) => ({ shape: shape.slice(2) });

/** An element's draws, chain after chain. */
const drawsOf = (tensor, position) => strided(magnitudes(tensor), position, sizeOf(oneDraw(tensor)));

function histogram(name, values) {
  const [low, high] = span(values);
  const isWhole = values.every(Number.isInteger);
  const width = isWhole ? Math.ceil((high - low + 1) / BINS) : (high - low) / BINS || 1;
  const start = isWhole || low === high ? low - 0.5 : low;
  const counts = new Float64Array(Math.min(Math.floor((high - start) / width) + 1, BINS));
  for (const value of values.filter(Number.isFinite)) counts[Math.min(Math.floor((value - start) / width), BINS - 1)]++;
  const x = doubles(counts.length, (bin) => start + (bin + 0.5) * width);
  const series = [{ label: "draws", y: counts, style: "bars" }];
  return chart(`Histogram of ${name}`, { x, series, height: 130, hasLegend: false });
}

function traces(name, values, [chains, length]) {
  const trace = (_, chain) => ({ y: values.subarray(chain * length, (chain + 1) * length), style: "trace" });
  return chart(`Traces of ${name}`, { series: Array.from({ length: chains }, trace), height: 130, hasLegend: false });
}

function elementCard([name, tensor, position]) {
  const [label, left, right] = [elementName(name, tensor.shape.slice(2), position), html("div"), html("div")];
  const body = html("div", { class: "pair" }, left, right);
  whenSeen(body, () => {
    const values = drawsOf(tensor, position);
    show(left, histogram(label, values));
    show(right, traces(label, values, tensor.shape));
  });
  const pictures = [
    pictureButton(`${label} histogram`, left, "Histogram PNG"),
    pictureButton(`${label} traces`, right, "Traces PNG"),
  ];
  return figure(label, [html("span", { class: "name" }, label), actionRow(pictures)], body);
}

/** The plots of a tensor's first elements, and more on request. */
function plots([name, tensor]) {
  const [size, shown, more] = [sizeOf(oneDraw(tensor)), html("div"), html("p")];
  const add = (count) => {
    const start = shown.childElementCount;
    const end = Math.min(start + count, size);
    for (let position = start; position < end; position++) shown.append(elementCard([name, tensor, position]));
    const label = { "data-key": "more" };
    show(more, end < size && button(`More of ${name} (${size - end} left)`, () => add(PLOTS_AT_ONCE), label));
  };
  add(size > PLOTS_AT_ONCE ? 2 : size);
  return [shown, more];
}

function drawsCsv(draws) {
  const [chains, length] = [...draws.values()][0].shape;
  const elements = elementRows(new Map([...draws].map(([name, each]) => [name, oneDraw(each)])), (name, i) => [
    draws.get(name),
    i,
  ]);
  const row = (_, draw) => [
    Math.floor(draw / length),
    draw % length,
    ...elements.map(([, tensor, i]) => elementText(tensor, draw * sizeOf(oneDraw(tensor)) + i)),
  ];
  return rowsToCsv([
    ["chain", "draw", ...elements.map(([name]) => name)],
    ...Array.from({ length: chains * length }, row),
  ]);
}

/** A vector's mean, and the band that holds nine tenths of its draws. */
function curve(tensor, mean) {
  const sorted = Array.from(mean.data, (_, position) => drawsOf(tensor, position).sort());
  const quantile = (share) => Float64Array.from(sorted, (values) => values[Math.round(share * (values.length - 1))]);
  return {
    y: mean.data,
    band: [
      ["5%", quantile(0.05)],
      ["95%", quantile(0.95)],
    ],
  };
}

export function drawsView(job, origin) {
  const draws = decodeAll(job.draws);
  const summary = new Map(Object.entries(job.summary).map(([name, each]) => [name, decodeAll(each)]));
  const means = new Map([...summary].map(([name, each]) => [name, each.get("mean")]));
  const statistics = (name, i) => STATISTICS.map((statistic) => summary.get(name).get(statistic).data[i]);
  const rounded = ([name, mean, sd, bulk, tail, rHat]) => {
    const mixing = html("span", { class: rHat > 1.01 ? "bad" : null }, rHat.toFixed(3));
    return [name, toError(mean, sd), toError(sd, sd), bulk.toFixed(0), tail.toFixed(0), mixing];
  };
  const [columns, rows] = [["name", ...STATISTICS], elementRows(means, statistics)];
  const inputs = origin ? declaredInputs(origin.work.source).map(({ name }) => name) : [];
  const curves = [...draws].filter(([name, { shape }]) => origin && shape.length === 3 && !inputs.includes(name));
  const arrays = [...draws].map(([name, tensor]) => downloadButton(`${name}.npy`, () => toNpy(tensor), `${name}.npy`));
  return [
    heading(
      "Summary",
      null,
      downloadButton("summary.csv", () => rowsToCsv([columns, ...rows])),
      adoptButton("Use the means as inputs", means, origin),
    ),
    table("Summary", columns, rows.slice(0, MOST_LISTED).map(rounded)),
    rows.length > MOST_LISTED && hint("These are the first. The download has them all."),
    origin &&
      overlay(job, origin.work, new Map(curves.map(([name, tensor]) => [name, curve(tensor, means.get(name))]))),
    heading(
      "Draws",
      "a histogram, and each chain's trace",
      downloadButton("draws.csv", () => drawsCsv(draws)),
      arrays,
    ),
    [...draws].map(plots),
  ];
}
