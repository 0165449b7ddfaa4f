// The fitted curve of a pipeline that gives only residuals: the data at which they would all be zero.

import { readInputs } from "../data/values.js";
import { span } from "../plots/axes.js";
import { post } from "../service/api.js";
import { sendable } from "../service/store.js";
import { decode, doubles, encode } from "../tensors/tensor.js";

const ROUNDING = 1e-3;

const largest = (values) => Math.max(...span(values).map(Math.abs));

/** One secant step finds it, whatever the residuals' signs and weights. It is tested, and `null` if it is wrong. */
export async function impliedCurve(job, work, residuals, name, data) {
  const inputs = await readInputs(work);
  for (const [unknown, tensor] of Object.entries(job.solution)) inputs[unknown] = await sendable(tensor);
  const residualsAt = async (values) => {
    const changed = await sendable(encode({ dtype: "float64", shape: [values.length], data: values }));
    const request = { inputs: { ...inputs, [name]: changed }, encoding: "base64" };
    return decode((await post(`v1/pipelines/${job.pipeline}/forward`, request)).outputs[residuals]).data;
  };
  const [here, step] = [decode(job.outputs[residuals]).data, largest(data) || 1];
  const there = await residualsAt(doubles(data.length, (i) => data[i] + step));
  const curve = doubles(data.length, (i) => data[i] - (here[i] * step) / (there[i] - here[i]));
  const left = await residualsAt(curve);
  const bound = ROUNDING * largest(here) + ROUNDING ** 2 * largest(there);
  return left.every((value) => Math.abs(value) <= bound) ? curve : null;
}
