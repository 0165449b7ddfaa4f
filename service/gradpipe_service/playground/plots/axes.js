// Axes for uPlot whose labels are whole, distinct and true.

import { toStep } from "../tensors/numbers.js";

const FONT = "11px system-ui, sans-serif";
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });

export const widest = (labels) => Math.max(0, ...(labels ?? []).map((label) => ruler.measureText(label ?? "").width));

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** The least and the greatest of the finite values in `lists`. */
export function span(...lists) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list) {
      if (!Number.isFinite(value)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : [0, 0];
}

/** How the values in `lists` go to uPlot and come back as labels. Its own ticks fail for very large or small ones. */
export function linear(lists, isWhole = false) {
  const [low, high] = span(...lists);
  const largest = Math.max(-low, high);
  const isExtreme = largest > 1e12 || (largest > 0 && largest < 1e-4);
  const unit = isExtreme ? Number(`1e${Math.max(Math.floor(Math.log10(largest)), -320)}`) : 1;
  return {
    place: (value) => value / unit,
    label: (tick, step) => toStep(tick * unit, lastDigit(step) * unit),
    steps: isWhole && !isExtreme ? WHOLE_STEPS : undefined,
  };
}

export const logarithmic = () => ({
  place: Math.log10,
  label: (power) => (Math.abs(power) > 3 ? `1e${power}` : String(Number(`1e${power}`))),
  steps: WHOLE_STEPS,
});

/** A step of 0.25 needs hundredths. */
const lastDigit = (step) => (/^2\.5/.test(step.toExponential()) ? step / 10 : step);

export function axis(scale, title, options) {
  const line = { stroke: colour("line"), width: 1 };
  return {
    font: FONT,
    stroke: colour("faint"),
    grid: line,
    ticks: { ...line, size: 4 },
    gap: 3,
    label: title,
    labelFont: FONT,
    labelSize: 16,
    ...(scale.steps && { incrs: scale.steps }),
    values: (_plot, ticks, _axis, _space, step) => ticks.map((tick) => scale.label(tick, step)),
    ...options,
  };
}
