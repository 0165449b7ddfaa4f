// The inputs that a pipeline's text declares, read here so that they need no service and no valid pipeline.

import { parse } from "../vendor/jsonc-parser.js";

let last = { source: null };

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function read(source) {
  try {
    const named = parse(source).inputs.filter((input) => typeof input?.name === "string");
    const specs = named.map(({ name, dtype = "float32", shape, ...rest }) => ({
      name,
      dtype: asText(dtype),
      shape: Array.isArray(shape) ? shape.map(asText) : [],
      default: asText(rest.default),
      description: asText(rest.description),
      isDifferentiable: rest.differentiable !== false,
    }));
    return [...new Map(specs.map((spec) => [spec.name, spec])).values()];
  } catch {
    return [];
  }
}

export function declaredInputs(source) {
  if (source !== last.source) last = { source, specs: read(source) };
  return last.specs;
}
