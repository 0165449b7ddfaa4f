// A picture file, brought to the form that its input takes.

import { keep, load } from "../service/store.js";
import { isFloat, sizeOf } from "../tensors/tensor.js";

const LUMA = [0.299, 0.587, 0.114]; // ITU-R BT.601
const WHITE = { uint8: 255, uint16: 65535 };

export const isPicture = ({ dtype, shape }) =>
  dtype in WHITE && (shape.length === 2 || (shape.length === 3 && shape[2] <= 4));

/** The ways to give this picture to this input, as values and their texts. The first is the usual one. */
export function channelChoices({ shape }, spec) {
  const channels = shape[2] ?? 0;
  const all = ["all", "as stored"];
  if (channels === 4 && spec.shape.length === 3) {
    const colours = ["rgb", "without alpha"];
    return spec.shape[2] === "3" ? [colours, all] : [all, colours];
  }
  if (!channels || spec.shape.length !== 2) return [all];
  if (channels < 3) return [["0", "grey"]];
  const single = ["red", "green", "blue"].map((name, channel) => [String(channel), `${name} channel`]);
  return [["grey", "as grey"], ...single];
}

/** The handle of `original` with these `channels`, and perhaps scaled to run from 0 to 1. */
export async function converted({ original, channels, isScaled }, spec) {
  if (channels === "all" && !isScaled) return original;
  const { dtype, shape, data } = await load(original);
  const step = shape[2] ?? 1;
  const [outShape, at] = {
    all: [shape, (i) => data[i]],
    rgb: [[shape[0], shape[1], 3], (i) => data[i + Math.floor(i / 3)]],
    grey: [shape.slice(0, 2), (i) => LUMA.reduce((sum, weight, k) => sum + weight * data[step * i + k], 0)],
  }[channels] ?? [shape.slice(0, 2), (i) => data[step * i + Number(channels)]];
  const length = sizeOf({ shape: outShape });
  if (!isFloat(spec))
    return keep({ dtype, shape: outShape, data: new data.constructor(length).map((_, i) => Math.round(at(i))) });
  const scale = isScaled ? WHITE[dtype] : 1;
  const values = spec.dtype === "float64" ? new Float64Array(length) : new Float32Array(length);
  return keep({ dtype: spec.dtype, shape: outShape, data: values.map((_, i) => at(i) / scale) });
}
