// The values of a work's inputs, as requests take them.

import { Problem } from "../page/problems.js";
import { sendable } from "../service/store.js";
import { parseLiteral, sketchLiteral, toLiteral } from "../tensors/literals.js";
import { ARRAYS, encode, isComplex, isFloat, sizeOf } from "../tensors/tensor.js";
import { isLosslessNumber } from "../vendor/lossless-json.js";
import { declaredInputs } from "./declared.js";

const [LONGEST_LITERAL, MOST_FILLED] = [64, 2 ** 24];

const uploads = new WeakMap();

/** Makes `uploaded(work)` wait for `upload`. Those of one work run in turn, so the file picked last wins. */
export function uploading(work, upload) {
  const next = (uploads.get(work) ?? Promise.resolve()).catch(() => {}).then(upload);
  uploads.set(work, next);
  return next.finally(() => uploads.get(work) === next && uploads.delete(work));
}

/** `work`, once its files have arrived. If one fails, so does this: the old data must not stand in for it. */
export async function uploaded(work) {
  while (uploads.has(work)) {
    await uploads.get(work).catch(({ message }) => {
      throw new Problem({ detail: `Nothing was done, because a file failed to load. ${message}` });
    });
  }
  return work;
}

/** The handle of the file or column that an input takes, if it takes one. */
export function boundTensor(work, name) {
  const { file, column } = work.inputs.get(name) ?? {};
  return file?.tensor ?? work.table?.columns.get(column);
}

export function hasValue(work, name) {
  const { file, column, text } = work.inputs.get(name) ?? {};
  return Boolean(file || column !== undefined || text?.trim());
}

export const canVary = (spec) => isFloat(spec) || isComplex(spec);

/** Those of `specs` that a fit varies. Unless the user says so, a table's column is data. */
export const unknownsOf = (work, specs) =>
  specs.filter(canVary).filter(({ name, isDifferentiable }) => {
    return work.unknowns.get(name)?.varies ?? (isDifferentiable && work.inputs.get(name)?.column === undefined);
  });

/** The sizes that the shapes of the inputs' values fix, by name. */
function givenSizes(work) {
  const shapeOf = (name) => (boundTensor(work, name) ?? sketchLiteral(work.inputs.get(name)?.text ?? ""))?.shape ?? [];
  const sizesOf = ({ name, shape }) => shapeOf(name).map((extent, axis) => [shape[axis], extent]);
  return new Map(declaredInputs(work.source).flatMap(sizesOf));
}

/** One number fills a tensor of floats whose sizes are known, so that many unknowns are quick to start. */
function filled(work, name, literal) {
  const spec = declaredInputs(work.source).find((spec) => spec.name === name);
  if (!isLosslessNumber(literal) || !spec.shape.length || !/^float(32|64)$/.test(spec.dtype)) return literal;
  const sizes = givenSizes(work);
  const shape = spec.shape.map((extent) => (/^\d+$/.test(extent) ? Number(extent) : sizes.get(extent)));
  if (!(sizeOf({ shape }) <= MOST_FILLED)) {
    const detail = `One number fills ${name} only if its sizes are known and not huge. Give a list or a file.`;
    throw new Problem({ detail, pointer: `/inputs/${name}` });
  }
  const data = new ARRAYS[spec.dtype](sizeOf({ shape })).fill(Number(literal.value));
  return sendable(encode({ dtype: spec.dtype, shape, data }));
}

function readInput(work, name) {
  const [handle, pointer] = [boundTensor(work, name), `/inputs/${name}`];
  const { column, text } = work.inputs.get(name);
  if (handle) return sendable(handle);
  if (column === undefined) return filled(work, name, parseLiteral(text, `The value of ${name}`, pointer));
  throw new Problem({ detail: `The table has no column “${column}” for ${name}. Choose another.`, pointer });
}

/** An input without a value is left out, for its default. */
export async function readInputs(work, names = declaredInputs(work.source).map(({ name }) => name)) {
  const read = async (name) => [name, await readInput(work, name)];
  return Object.fromEntries(await Promise.all(names.filter((name) => hasValue(work, name)).map(read)));
}

/** An input that holds `tensor`: as text if that is short, and otherwise like a file of this `name`. */
export const inputFrom = (tensor, name) =>
  sizeOf(tensor) <= LONGEST_LITERAL ? { text: toLiteral(tensor) } : { file: { name, tensor: encode(tensor) } };
