// A small picture of an input's data.

import { html, show, whenSeen } from "../page/dom.js";
import { chart } from "../plots/chart.js";
import { thumbnail } from "../plots/image.js";
import { load } from "../service/store.js";
import { elementText } from "../tensors/numbers.js";
import { bytesOf, magnitudes, sizeOf, squeezed } from "../tensors/tensor.js";

const MOST_BYTES = 2 ** 26;

export function sketch(name, tensor) {
  const flat = squeezed(tensor);
  if (sizeOf(flat) < 2) return sizeOf(flat) === 1 && elementText(flat, 0);
  if (flat.shape.length > 1) return thumbnail(`Picture of ${name}`, flat);
  return chart(`Picture of ${name}`, { series: [{ y: magnitudes(flat) }], height: 34, isBare: true });
}

/** It is fetched once it is scrolled to, since a model may have hundreds of tensors. */
export function preview(name, handle) {
  const frame = html("div", { class: "preview" });
  const draw = (tensor) => show(frame, sketch(name, tensor));
  const excuse = ({ code }) => show(frame, code === "not_found" ? "not on this service" : "no picture");
  if (bytesOf(handle) <= MOST_BYTES) whenSeen(frame, () => load(handle).then(draw, excuse));
  return frame;
}
