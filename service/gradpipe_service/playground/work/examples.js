// Each example is a file of examples/pipelines, with inputs and perhaps the settings of a fit.

import { Problem } from "../page/problems.js";
import { doubles, encode } from "../tensors/tensor.js";
import { newWork } from "./work.js";

const vector = (length, at) => Array.from({ length }, (_, i) => Number(Number(at(i)).toFixed(4)));
const matrix = (rows, columns, at) => Array.from({ length: rows }, (_, y) => vector(columns, (x) => at(y, x)));
const noise = (i) => (Math.abs(Math.sin((i + 1) * 12.9898) * 43758.5453) % 1) - 0.5;
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

const typed = (values) => mapValues(values, (value) => ({ text: JSON.stringify(value).replaceAll(",", ", ") }));

function withTable(name, columns, values) {
  const handle = (list) =>
    encode({ dtype: "float64", shape: [list.length], data: doubles(list.length, (i) => list[i]) });
  return {
    table: { name, columns: mapValues(columns, handle), warnings: [] },
    inputs: { ...typed(values), ...mapValues(columns, (_, column) => ({ column })) },
  };
}

function dampedWave() {
  const t = vector(120, (i) => i / 12);
  const seen = vector(120, (i) => 2 * Math.exp(-0.3 * t[i]) * Math.cos(3 * t[i]) + 0.4 * noise(i));
  return withTable("ringing.csv", { t, seen }, { height: 1, decay: 0.6, pitch: 2.5 });
}

function eightSchools() {
  const columns = { y: [28, 8, -3, 7, -1, 1, 18, 12], sigma: [15, 10, 16, 11, 9, 11, 10, 18] };
  return {
    ...withTable("schools.csv", columns, { mu: 0, tau: 1, z: Array(8).fill(0) }),
    method: "nuts",
    unknowns: { tau: { lower: "0" } },
    options: { target_accept: "0.95" },
  };
}

function polynomialTable() {
  const ramp = vector(41, (i) => i / 20 - 1);
  const table = vector(256, (i) => Math.round(255 * Math.sqrt(i / 255)));
  return { inputs: typed({ a: ramp, b: ramp, c: ramp, table, keys: vector(41, (i) => 6 * i) }) };
}

function deblur() {
  const bell = vector(9, (d) => Math.exp(-((d - 4) ** 2) / 6));
  const spread = vector(9, (d) => bell[d] / bell.reduce((a, b) => a + b));
  const blur = (at) => spread.reduce((total, weight, d) => total + weight * at(d - 4), 0);
  const ring = (y, x) => Math.abs(Math.hypot(y - 19.5, x - 19.5) - 12) < 2;
  const cross = (y, x) => Math.min(Math.abs(y - 19.5), Math.abs(x - 19.5)) < 1 && Math.hypot(y - 19.5, x - 19.5) < 7;
  const photo = matrix(40, 40, (y, x) => blur((r) => blur((s) => ring(y + r, x + s) || cross(y + r, x + s))));
  return { inputs: typed({ image: photo, photo, spread }), options: { max_steps: "300" } };
}

function wave() {
  const ricker = (phase) => (1 - 2 * phase) * Math.exp(-phase);
  const inputs = typed({
    speed: matrix(48, 48, (y, x) => (Math.hypot(y - 24, x - 24) < 8 ? 0.4 : 0.55)),
    pulse: vector(90, (t) => ricker((Math.PI * (t / 16 - 1.2)) ** 2)),
    sources: [[24, 7]],
    receivers: [[14, 32]],
    recorded: Array(90).fill([[0]]),
  });
  return { inputs, options: { max_steps: "50" } };
}

function sparseTriple() {
  const inputs = typed({
    start: vector(13, (i) => 3 * i),
    j: vector(36, (e) => (5 * e) % 12),
    k: vector(36, (e) => (e * e + 1) % 12),
    entry: vector(36, noise),
    u: vector(12, (i) => i + 1),
    v: vector(12, Math.cos),
  });
  return { inputs };
}

const taylorSeries = () => ({ inputs: typed({ x: vector(121, (i) => i / 10 - 6) }) });

export const EXAMPLES = new Map([
  ["damped_wave", { title: "Fit a damped wave", note: "least squares, with error bars", fields: dampedWave }],
  ["eight_schools", { title: "Eight schools", note: "draws from a posterior", fields: eightSchools }],
  ["deblur", { title: "Deblur an image", note: "stencils, and 1,600 unknowns", fields: deblur }],
  ["taylor_series", { title: "A series that stops itself", note: "a loop with while", fields: taylorSeries }],
  ["wave", { title: "A wave through a lens", note: "the gradient of a simulation", fields: wave }],
  ["polynomial_table", { title: "A polynomial and a table", note: "integer lookups", fields: polynomialTable }],
  ["sparse_triple", { title: "A sparse triple product", note: "ragged ranges", fields: sparseTriple }],
]);

export async function fromExample(name) {
  if (!EXAMPLES.has(name)) throw new Problem({ detail: "This address names no example. Open lists them." });
  const { title, fields } = EXAMPLES.get(name);
  return newWork({ title, source: await (await fetch(`static/pipelines/${name}.json`)).text(), ...fields() });
}
