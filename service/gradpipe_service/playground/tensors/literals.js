// Tensors as people type them: a number, or nested lists of numbers.

import { jsonFault } from "../editor/syntax.js";
import { Problem } from "../page/problems.js";
import { parse } from "../vendor/lossless-json.js";
import { exact } from "./numbers.js";
import { isComplex } from "./tensor.js";

const NON_FINITE = /^([+-]?)(?:(inf(?:inity)?)|nan)$/i;
const LOOSE_NUMBER = /^([+-]?)(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;

/** A lone number may be spelt as in Python: `.5`, `+2.`, `inf`. */
function asJson(text) {
  const [word, sign, infinity] = text.match(NON_FINITE) ?? [];
  if (word) return infinity ? `"${sign.replace("+", "")}Infinity"` : '"NaN"';
  return text.replace(LOOSE_NUMBER, (_, sign, whole, fraction, exponent = "") => {
    return `${sign.replace("+", "")}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent}`;
  });
}

/** The value for a request, with the digits that were typed. An error calls it `what`, and has this `pointer`. */
export function parseLiteral(text, what, pointer) {
  const json = asJson(text.trim());
  const fault = jsonFault(json);
  if (!fault) return parse(json);
  const form = `${what} must be a number or lists of numbers, such as 1.5 or [[1, 2], [3, 4]].`;
  throw new Problem({ detail: `${form} At character ${fault.from + 1}: ${fault.message}`, pointer });
}

export function toLiteral(tensor) {
  let position = 0;
  const nested = ([length, ...rest]) => {
    if (length !== undefined) return `[${Array.from({ length }, () => nested(rest)).join(", ")}]`;
    return exact(tensor.data[position++], tensor.dtype).replace(/NaN|-?Infinity/, '"$&"');
  };
  return nested(isComplex(tensor) ? [...tensor.shape, 2] : tensor.shape);
}

/** Typed lists as a tensor of doubles, to draw them; or nothing, if they aren't regular. */
export function sketchLiteral(text) {
  if (jsonFault(text)) return null;
  let level = [JSON.parse(text)];
  const shape = [];
  while (level.length && level.every((item) => Array.isArray(item) && item.length === level[0].length)) {
    shape.push(level[0].length);
    level = level.flat();
  }
  if (level.some((item) => typeof item === "object")) return null;
  return { dtype: "float64", shape, data: Float64Array.from(level, Number) };
}
