// The request for a fit or a sample, from the work's settings.

import { declaredInputs } from "../data/declared.js";
import { readInputs, unknownsOf } from "../data/values.js";
import { Problem } from "../page/problems.js";
import { parseLiteral } from "../tensors/literals.js";

const STEPS = { max_steps: "10000", tolerance: "by precision" };

/** Each method's `options` are the request's fields, with what the service takes if one is left empty. */
export const METHODS = new Map([
  ["least_squares", { title: "Least squares", needs: "the misses to square and sum", options: STEPS }],
  ["lbfgs", { title: "L-BFGS", needs: "a smooth scalar loss", options: STEPS }],
  [
    "adam",
    { title: "Adam", needs: "a scalar loss", options: { ...STEPS, learning_rate: "0.001", minibatch: "all rows" } },
  ],
  [
    "nuts",
    {
      title: "Sample (NUTS)",
      needs: "a log density",
      options: { chains: "4", warmup: "1000", draws: "1000", seed: "0", target_accept: "0.8" },
    },
  ],
]);

export const takesConstraints = (method) => ["least_squares", "lbfgs"].includes(method);
export const takesCovariance = (method) => ["lbfgs", "adam"].includes(method);

/** As chosen, or else as the first of `outputs` suggests. */
export const methodOf = (work, outputs) =>
  METHODS.has(work.method) ? work.method : outputs?.[0].shape.length ? "least_squares" : "lbfgs";

function sides(texts, name, pointer) {
  const given = ["lower", "upper"].filter((side) => texts?.[side]?.trim());
  const read = (side) => [side, parseLiteral(texts[side], `The ${side} bound of ${name}`, `${pointer}/${side}`)];
  return given.length ? Object.fromEntries(given.map(read)) : undefined;
}

/** A minibatch takes its rows from the data whose first axis is that of the first. */
function minibatch(size, specs, wrt) {
  const data = specs.filter(({ name, shape }) => shape.length && !wrt.includes(name));
  return size && { size, inputs: data.filter(({ shape }) => shape[0] === data[0].shape[0]).map(({ name }) => name) };
}

/** The route and its request. `outputs` are the compiled pipeline's. */
export async function jobRequest(work, outputs) {
  const [method, specs] = [methodOf(work, outputs), declaredInputs(work.source)];
  const wrt = unknownsOf(work, specs).map(({ name }) => name);
  if (!wrt.length) throw new Problem({ detail: "Tick at least one unknown." });
  const bounds = wrt.map((name) => [name, sides(work.unknowns.get(name), name, `/bounds/${name}`)]);
  const request = { inputs: await readInputs(work), wrt, bounds: Object.fromEntries(bounds) };
  for (const option of Object.keys(METHODS.get(method).options)) {
    const text = work.options.get(option)?.trim();
    if (text) request[option] = parseLiteral(text, option, `/${option}`);
  }
  if (method === "nuts") return { route: "sample", request };

  const constraints = (takesConstraints(method) ? outputs.slice(1) : []).flatMap(({ name }) => {
    const given = sides(work.constraints.get(name), name, `/constraints/${name}`);
    return given ? [{ output: name, ...given }] : [];
  });
  const covariance = takesCovariance(method) && work.options.has("covariance");
  Object.assign(request, { method, constraints, covariance, minibatch: minibatch(request.minibatch, specs, wrt) });
  return { route: "minimize", request };
}
