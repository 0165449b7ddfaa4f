// Matrices and colour images, with square pixels.

import { html } from "../page/dom.js";
import { hint } from "../page/widgets.js";
import { brief, elementText, exact } from "../tensors/numbers.js";
import { elementName, isComplex, magnitudes, part } from "../tensors/tensor.js";
import { span } from "./axes.js";

const MOST_PIXELS_ALONG = 2048;
// prettier-ignore
const RAMPS = {
  grey: [[0, 0, 0], [255, 255, 255]],
  signed: [[33, 82, 172], [130, 180, 220], [247, 247, 247], [240, 150, 115], [178, 24, 43]],
};
const NOT_FINITE = [255, 0, 255];

export const isColour = (tensor) =>
  tensor.shape.length >= 3 && [3, 4].includes(tensor.shape.at(-1)) && !isComplex(tensor);

function shade(ramp, share) {
  const place = Math.min(Math.max(share, 0), 1) * (ramp.length - 1);
  const below = Math.min(Math.floor(place), ramp.length - 2);
  return ramp[below].map((from, k) => from + (ramp[below + 1][k] - from) * (place - below));
}

/** The values at the two ends of the colours. Signed data has 0 in the middle, and a photograph its usual range. */
function ends({ dtype }, values, hasChannels) {
  const [low, high] = span(values);
  if (hasChannels && low >= 0 && high <= 255) {
    if (dtype === "uint8" || high > 128) return [0, 255];
    if (high > 0.5 && high <= 1) return [0, 1];
  }
  return low < 0 && high > 0 && !hasChannels ? [-Math.max(-low, high), Math.max(-low, high)] : [low, high];
}

function painted(label, tensor) {
  const [rows, columns, channels] = tensor.shape;
  const values = magnitudes(tensor);
  const [low, high] = ends(tensor, values, channels);
  const ramp = !channels && low < 0 && high > 0 ? RAMPS.signed : RAMPS.grey;
  const shades = Array.from({ length: 256 }, (_, level) => shade(ramp, level / 255));
  const level = (value) => (high > low ? Math.round(255 * ((value / 2 - low / 2) / (high / 2 - low / 2))) : 128);
  const stride = Math.ceil(Math.max(rows, columns) / MOST_PIXELS_ALONG);
  const image = new ImageData(Math.ceil(columns / stride), Math.ceil(rows / stride));
  let hasGaps = false;
  for (let pixel = 0; pixel < image.width * image.height; pixel++) {
    const at = (Math.floor(pixel / image.width) * columns + (pixel % image.width)) * stride * (channels ?? 1);
    for (let k = 0; k < 3; k++) {
      const value = values[channels ? at + k : at];
      hasGaps ||= !Number.isFinite(value);
      image.data[4 * pixel + k] = Number.isFinite(value) ? shades[level(value)][k] : NOT_FINITE[k];
    }
    image.data[4 * pixel + 3] = 255;
  }
  const canvas = html("canvas", { role: "img", "aria-label": label, width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.style.setProperty("--aspect", columns / rows);
  canvas.className = Math.max(rows, columns) <= 256 ? "pixels coarse" : "pixels";
  return { canvas, low, high, ramp, hasGaps, stride };
}

/** The first picture that a tensor holds. */
export const thumbnail = (label, tensor) =>
  painted(label, part(tensor, 0, tensor.shape.length - (isColour(tensor) ? 3 : 2))).canvas;

/** Of `[rows, columns]`, or of `[rows, columns, channels]` in colour. */
export function picture(name, tensor) {
  const { canvas, low, high, ramp, hasGaps, stride } = painted(`Picture of ${name}`, tensor);
  const [rows, columns, channels = 1] = tensor.shape;
  const bar = html("span", { class: "ramp" });
  bar.style.background = `linear-gradient(to right, ${ramp.map((stop) => `rgb(${stop})`)})`;
  const end = (value) => html("span", {}, brief(low) === brief(high) ? exact(value, tensor.dtype) : brief(value));
  const reading = html("p", { class: "reading" });
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const index = (offset, length, extent) => Math.max(Math.min(Math.floor((offset / length) * extent), extent - 1), 0);
    const at = index(offsetY, canvas.clientHeight, rows) * columns + index(offsetX, canvas.clientWidth, columns);
    const texts = Array.from({ length: channels }, (_, k) => elementText(tensor, at * channels + k));
    reading.textContent = `${elementName("", [rows, columns], at)} ${texts.join(", ")}`;
  };
  const notes = [
    isComplex(tensor) && "Magnitudes.",
    channels === 4 && "The fourth channel is not drawn.",
    hasGaps && "Magenta is NaN or infinite.",
    stride > 1 && `One row and column in ${stride} is drawn.`,
  ].filter(Boolean);
  return [
    canvas,
    html("div", { class: "scale" }, end(low), bar, end(high)),
    reading,
    notes.length > 0 && hint(notes.join(" ")),
  ];
}

/** Of `[3, rows, columns]`, as networks hold a colour image. */
export function planarPicture(name, { dtype, shape: [channels, rows, columns], data }) {
  const interleaved = data.map((_, i) => data[(i % channels) * rows * columns + Math.floor(i / channels)]);
  return picture(name, { dtype, shape: [rows, columns, channels], data: interleaved });
}
