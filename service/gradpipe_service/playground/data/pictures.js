// A picture file, brought to the form that its input takes.

import { keep, load } from "../service/store.js";
import { ARRAYS, isFloat } from "../tensors/tensor.js";

const LUMA = [0.299, 0.587, 0.114]; // ITU-R BT.601
const WHITE = { uint8: 255, uint16: 65535 };

export const isPicture = ({ dtype, shape }) =>
  dtype in WHITE && (shape.length === 2 || (shape.length === 3 && shape[2] <= 4));

const isCount = (extent) => /^[134]$/.test(extent);

/** Whether the input has its channels before its rows, as most networks do. */
const isPlanar = ({ shape }) => isCount(shape.at(-3)) && !isCount(shape.at(-1));

/** As declared, so it may be the name of a size. */
const channelsOf = (spec) => (spec.shape.length === 2 ? "1" : spec.shape.at(isPlanar(spec) ? -3 : -1));

/** The ways to give this picture to this input, as values and their texts. The first is the usual one. */
export function channelChoices({ shape: [, , channels = 1] }, spec) {
  const all = ["all", "as stored"];
  if (channelsOf(spec) === "1") {
    const single = ["red", "green", "blue"].map((name, channel) => [String(channel), `${name} channel`]);
    return channels < 3 ? [["0", "grey"]] : [["grey", "as grey"], ...single];
  }
  const colours = ["rgb", channels < 3 ? "as colour" : "without alpha"];
  if (channelsOf(spec) === "3" && channels !== 3) return [colours];
  return channels === 4 ? [all, colours] : [all];
}

/** With the channels where the input has them, and as a batch of one if it has more axes. */
function shapeFor([rows, columns], count, spec) {
  if (spec.shape.length === 2) return [rows, columns];
  const batch = spec.shape.slice(3).map(() => 1);
  return [...batch, ...(isPlanar(spec) ? [count, rows, columns] : [rows, columns, count])];
}

/** The handle of `original` with these `channels`, and perhaps scaled to run from 0 to 1. */
export async function converted({ original, channels, isScaled }, spec) {
  const [rows, columns, step = 1] = original.shape;
  const count = { all: step, rgb: 3 }[channels] ?? 1;
  const shape = shapeFor(original.shape, count, spec);
  if (String(shape) === String(original.shape) && !isPlanar(spec) && !isScaled) return original;
  const { data } = await load(original);
  const channelAt = {
    all: (start, k) => data[start + k],
    rgb: (start, k) => data[step < 3 ? start : start + k],
    grey: (start) => LUMA.reduce((sum, weight, k) => sum + weight * data[start + k], 0),
  };
  const [valueAt, pixels] = [channelAt[channels] ?? ((start) => data[start + Number(channels)]), rows * columns];
  const at = isPlanar(spec)
    ? (i) => valueAt(step * (i % pixels), Math.floor(i / pixels))
    : (i) => valueAt(step * Math.floor(i / count), i % count);
  const [dtype, scale] = [isFloat(spec) ? spec.dtype : original.dtype, isScaled ? WHITE[original.dtype] : 1];
  const element = isFloat(spec) ? (_, i) => at(i) / scale : (_, i) => Math.round(at(i));
  return keep({ dtype, shape, data: new ARRAYS[dtype](pixels * count).map(element) });
}
