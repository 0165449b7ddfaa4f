// Numbers as text.

import { isComplex } from "./tensor.js";

/** The fewest digits that read back as the same value of `dtype`. */
export function exact(value, dtype = "float64") {
  if (!["float32", "complex64"].includes(dtype) || !Number.isFinite(value)) return String(value);
  if (Number.isSafeInteger(value)) return String(value);
  for (let digits = 1; ; digits++) {
    const shorter = Number(value.toPrecision(digits));
    if (Math.fround(shorter) === value || digits === 17) return String(shorter);
  }
}

export function elementText(tensor, position) {
  const { data, dtype } = tensor;
  if (!isComplex(tensor)) return exact(data[position], dtype);
  const [real, imaginary] = [data[2 * position], data[2 * position + 1]];
  return `${exact(real, dtype)}${imaginary < 0 ? "-" : "+"}${exact(Math.abs(imaginary), dtype)}j`;
}

/** To a few digits, for what is only a guide. A whole number keeps all of its own. */
export function brief(value, digits = 4) {
  if (!Number.isFinite(value) || Number.isSafeInteger(value)) return String(value);
  const magnitude = Math.abs(value);
  if (magnitude < 1e-4 || magnitude >= 1e15) return Number(value.toPrecision(digits)).toExponential();
  return String(magnitude >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** With as many digits as it takes to tell apart values that are `step` apart. */
export function toStep(value, step) {
  if (!Number.isFinite(value) || !Number.isFinite(step) || step <= 0) return String(value);
  if (Math.abs(value) < step / 2) return "0";
  const exponent = (of) => Number(Math.abs(of).toExponential().split("e")[1]);
  return brief(value, Math.min(Math.max(exponent(value) - exponent(step) + 1, 1), 17));
}

/** To two digits of its `error`, and never to less than a whole number. */
export function toError(value, error) {
  if (!(error > 0 && error < Infinity) || !Number.isFinite(value)) return String(value);
  const decimals = 1 - Math.floor(Math.log10(error));
  const isPlain = decimals <= 9 && Math.abs(value) < 1e15 && error > Math.abs(value) * 1e-15;
  return isPlain ? value.toFixed(Math.max(decimals, 0)) : toStep(value, error / 10);
}
