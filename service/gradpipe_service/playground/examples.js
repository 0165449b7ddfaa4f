// Each example is a file of examples/pipelines, and inputs for it.

const rounded = (value) => Number(value.toFixed(4));
const vector = (length, at) => Array.from({ length }, (_, i) => rounded(at(i)));
const matrix = (rows, columns, at) => Array.from({ length: rows }, (_, y) => vector(columns, (x) => at(y, x)));
const noise = (i) => ((Math.sin(i * 12.9898) * 43758.5453) % 1) / 2;

function dampedWave() {
  const t = vector(120, (i) => i / 12);
  const seen = vector(120, (i) => 2 * Math.exp(-0.3 * t[i]) * Math.cos(3 * t[i]) + 0.1 * noise(i));
  return { height: 1, decay: 0.6, pitch: 2.5, t, seen };
}

function polynomialTable() {
  const ramp = vector(41, (i) => i / 20 - 1);
  const table = vector(256, (i) => Math.round(255 * Math.sqrt(i / 255)));
  return { a: ramp, b: ramp, c: ramp, table, keys: vector(41, (i) => 6 * i) };
}

function deblur() {
  const bell = vector(9, (d) => Math.exp(-((d - 4) ** 2) / 6));
  const spread = vector(9, (d) => bell[d] / bell.reduce((a, b) => a + b));
  const blur = (at) => spread.reduce((total, weight, d) => total + weight * at(d - 4), 0);
  const ring = (y, x) => Math.abs(Math.hypot(y - 19.5, x - 19.5) - 12) < 2;
  const cross = (y, x) => Math.min(Math.abs(y - 19.5), Math.abs(x - 19.5)) < 1 && Math.hypot(y - 19.5, x - 19.5) < 7;
  const photo = matrix(40, 40, (y, x) => blur((r) => blur((s) => ring(y + r, x + s) || cross(y + r, x + s))));
  return { image: photo, photo, spread };
}

function wave() {
  const ricker = (phase) => (1 - 2 * phase) * Math.exp(-phase);
  return {
    speed: matrix(48, 48, (y, x) => (Math.hypot(y - 24, x - 24) < 8 ? 0.4 : 0.55)),
    pulse: vector(90, (t) => ricker((Math.PI * (t / 16 - 1.2)) ** 2)),
    sources: [[24, 7]],
    receivers: [[14, 32]],
    recorded: Array(90).fill([[0]]),
  };
}

function sparseTriple() {
  return {
    start: vector(13, (i) => 3 * i),
    j: vector(36, (e) => (5 * e) % 12),
    k: vector(36, (e) => (e * e + 1) % 12),
    entry: vector(36, noise),
    u: vector(12, (i) => i + 1),
    v: vector(12, Math.cos),
  };
}

export const EXAMPLES = new Map([
  ["damped_wave", { title: "Fit a damped wave", inputs: dampedWave }],
  ["deblur", { title: "Deblur an image", inputs: deblur }],
  ["taylor_series", { title: "A series that stops itself", inputs: () => ({ x: vector(121, (i) => i / 10 - 6) }) }],
  ["wave", { title: "A wave through a lens", inputs: wave }],
  ["polynomial_table", { title: "A polynomial and a table", inputs: polynomialTable }],
  ["sparse_triple", { title: "A sparse triple product", inputs: sparseTriple }],
]);
