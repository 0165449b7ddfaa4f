// Work as a file or as a link. Both carry their data, so that they open on any service.

import { Problem } from "../page/problems.js";
import { embedded } from "../service/store.js";
import { bytesOf, fromBase64, toBase64 } from "../tensors/tensor.js";
import { copyOf, isSavedWork, newWork, toJson } from "./work.js";

const LINK_DATA_BYTES = 24 * 1024;
const UNPACKED_BYTES = 16 * 2 ** 20;

/** A copy of `work` with `change(handle)` for each tensor that an input takes, and no other columns if `isLean`. */
async function withTensors(work, change, isLean) {
  const copy = copyOf(work);
  const inputs = [...copy.inputs.values()];
  for (const { file } of inputs.filter(({ file }) => file)) {
    Object.assign(file, { tensor: await change(file.tensor), picture: undefined });
  }
  for (const [name, column] of copy.table?.columns ?? []) {
    if (isLean && !inputs.some((input) => input.column === name)) {
      copy.table.columns.delete(name);
      copy.table.labels.delete(name);
    } else copy.table.columns.set(name, await change(column));
  }
  return toJson(copy);
}

/** The file's text, and whether it has all the data. What the service can't give stays a reference. */
export async function toFile(work) {
  let isComplete = true;
  const fields = await withTensors(work, (handle) => embedded(handle).catch(() => ((isComplete = false), handle)));
  return { text: `${JSON.stringify(fields, null, 2)}\n`, isComplete };
}

/** Saved work, or else the text of a pipeline, however broken. Any other file gives nothing. */
export async function fromFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)] ?? "utf-8";
  const source = new TextDecoder(encoding).decode(bytes);
  if (!/^\s*\{/.test(source) && !/\.json$/i.test(file.name)) return null;
  const value = await new Response(source).json().catch(() => null);
  const fields = isSavedWork(value) ? value : { title: file.name.replace(/\.json$/i, ""), source };
  return newWork(fields, { isForeign: true });
}

/** The text for a link's fragment, and whether all the data is in it. Larger data stays in the service's store. */
export async function toLink(work) {
  let [room, isComplete] = [LINK_DATA_BYTES, true];
  const change = (handle) => {
    if (handle.ref && bytesOf(handle) > room) return ((isComplete = false), handle);
    room -= bytesOf(handle);
    return embedded(handle);
  };
  const json = JSON.stringify(await withTensors(work, change, true));
  const packed = new Response(new Blob([json]).stream().pipeThrough(new CompressionStream("deflate")));
  const base64 = toBase64(new Uint8Array(await packed.arrayBuffer()));
  return { text: base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", ""), isComplete };
}

export async function fromLink(text) {
  let size = 0;
  const limit = new TransformStream({
    transform(chunk, output) {
      if ((size += chunk.length) > UNPACKED_BYTES) throw new RangeError();
      output.enqueue(chunk);
    },
  });
  let fields;
  try {
    const packed = new Blob([fromBase64(text.replaceAll("-", "+").replaceAll("_", "/"))]).stream();
    fields = await new Response(packed.pipeThrough(new DecompressionStream("deflate")).pipeThrough(limit)).json();
  } catch {
    const reason = size > UNPACKED_BYTES ? "holds more than 16 MiB" : "is damaged, or was cut short on its way";
    throw new Problem({ detail: `This link ${reason}. Ask for the work as a file.` });
  }
  return newWork(fields, { isForeign: true });
}
