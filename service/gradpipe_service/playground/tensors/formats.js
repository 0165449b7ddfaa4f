// Tensors as files, with every value exact.

import { elementText } from "./numbers.js";
import { ARRAYS, partsOf, sizeOf } from "./tensor.js";

const NPY_START = [0x93, ...new TextEncoder().encode("NUMPY"), 1, 0];
const NPY_ALIGNMENT = 64;

export function toNpy(tensor) {
  const { dtype, shape, data } = tensor;
  const type = `<${dtype[0]}${ARRAYS[dtype].BYTES_PER_ELEMENT * partsOf(tensor)}`;
  const extents = shape.map((extent) => `${extent},`).join(" ");
  const fields = `{'descr': '${type}', 'fortran_order': False, 'shape': (${extents})}`;
  const before = NPY_START.length + 2;
  const length = Math.ceil((before + fields.length + 1) / NPY_ALIGNMENT) * NPY_ALIGNMENT - before;
  return new Blob([Uint8Array.from(NPY_START), Uint16Array.of(length), `${fields.padEnd(length - 1)}\n`, data]);
}

const cell = (text) => (/[",\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

export const rowsToCsv = (rows) => rows.map((row) => `${row.map(cell).join(",")}\n`).join("");

/** A line for each element of a vector, and otherwise for each run along the last axis. */
export function toCsv(tensor) {
  const width = tensor.shape.length > 1 ? tensor.shape.at(-1) : 1;
  const row = (_, i) => Array.from({ length: width }, (_, j) => elementText(tensor, i * width + j));
  return rowsToCsv(Array.from({ length: width && sizeOf(tensor) / width }, row));
}
