// A file that was picked for one input.

import { Problem } from "../page/problems.js";
import { post } from "../service/api.js";
import { handleOf, keep, load } from "../service/store.js";
import { describe, sizeOf } from "../tensors/tensor.js";
import { entry } from "../work/work.js";
import { loadTable } from "./columns.js";
import { channelChoices, converted, isPicture } from "./pictures.js";

const PICTURE_FILE = /\.(png|jpe?g|tiff?)$/i;

/** A text file's only value or column stands for a scalar or for a matrix too. */
async function withRank(handle, rank) {
  if (handle.shape.length !== 1) return handle;
  const shape = rank === 2 ? [sizeOf(handle), 1] : rank === 0 && sizeOf(handle) === 1 && [];
  return shape ? keep({ ...(await load(handle)), shape }) : handle;
}

async function loadTensor(work, spec, file) {
  const stored = await post("v1/tensors/file", file);
  const loaded = { name: file.name, warnings: stored.warnings };
  if (PICTURE_FILE.test(file.name) && isPicture(stored) && spec.shape.length > 1) {
    const isScaled = work.inputs.get(spec.name)?.file?.picture?.isScaled ?? false;
    loaded.picture = { original: handleOf(stored), channels: channelChoices(stored, spec)[0][0], isScaled };
  }
  loaded.tensor = await (loaded.picture
    ? converted(loaded.picture, spec)
    : withRank(handleOf(stored), spec.shape.length));
  if (loaded.tensor.shape.length !== spec.shape.length) {
    throw new Problem({ detail: `${file.name} holds ${describe(stored)}, but ${spec.name} is ${describe(spec)}.` });
  }
  Object.assign(entry(work.inputs, spec.name), { file: loaded, column: undefined });
}

/** A file of several columns or tensors becomes the table, and the input takes its own or waits for a choice. */
export async function loadFile(work, spec, file) {
  try {
    await loadTensor(work, spec, file);
  } catch (error) {
    await loadTable(work, file).catch(() => Promise.reject(error));
    if (work.table.columns.has(work.inputs.get(spec.name)?.column)) return;
    Object.assign(entry(work.inputs, spec.name), { file: undefined, column: spec.name });
  }
}
