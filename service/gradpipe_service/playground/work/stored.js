// Work from what the service holds: a model, or an ONNX file once it is imported.

import { tidy } from "../editor/tidy.js";
import { getText, get, post } from "../service/api.js";
import { handleOf, load } from "../service/store.js";
import { inputFrom } from "../data/values.js";
import { sizeOf } from "../tensors/tensor.js";
import { parse, stringify } from "../vendor/lossless-json.js";
import { newWork } from "./work.js";

/** `tensors` are stored ones, by input. A single number becomes text, so that it can be edited. */
export async function fromPipeline(id, title, tensors = {}) {
  const source = tidy(stringify(parse(await getText(`v1/pipelines/${id}`)).pipeline));
  const input = async ([name, tensor]) => [
    name,
    sizeOf(tensor) === 1 ? inputFrom(await load(tensor), title) : { file: { name: title, tensor: handleOf(tensor) } },
  ];
  const inputs = Object.fromEntries(await Promise.all(Object.entries(tensors).map(input)));
  return newWork({ title, source, storedAs: id, inputs });
}

/** `label` is `NAME` or `NAME@VERSION`. */
export async function fromModel(label) {
  const { name, version, pipeline, inputs } = await get(`v1/models/${encodeURIComponent(label)}`);
  return fromPipeline(pipeline, `${name}@${version}`, inputs);
}

/** What the file has no value for is data, which a fit holds still and a published model leaves open. */
export async function fromOnnx(file) {
  const { id, inputs, weights } = await post("v1/pipelines/onnx", file);
  const work = await fromPipeline(id, file.name, weights);
  for (const { name } of inputs) if (!work.inputs.has(name)) work.unknowns.set(name, { varies: false });
  return Object.assign(work, { title: file.name.replace(/\.onnx$/i, "") });
}
