// A job's estimates, put into the inputs.

import { declaredInputs } from "../data/declared.js";
import { inputFrom } from "../data/values.js";
import { html, show } from "../page/dom.js";
import { button, hint } from "../page/widgets.js";
import { staleNote } from "../views/stale.js";
import { changed, work } from "../work/session.js";

/** Of the last job that was looked at: its `origin`, and its estimates as `tensors`. */
let offered = null;

const asInputs = (tensors, { source }) =>
  declaredInputs(source).flatMap(({ name }) =>
    tensors.has(name) ? [[name, inputFrom(tensors.get(name), "estimate")]] : [],
  );

function put(target, inputs) {
  for (const [name, input] of inputs) target.inputs.set(name, structuredClone(input));
  changed("bound", target);
}

/** A button, which then offers to bring back what it replaced. */
export function adoptButton(text, tensors, origin) {
  const frame = html("span", { class: "actions" });
  const offer = (...note) => show(frame, note, button(text, adopt, { "data-key": "adopt" }));

  function adopt() {
    const [target, inputs] = [work, asInputs(tensors, work)];
    if (!inputs.length) return offer(hint("The open pipeline has no such inputs."));
    const earlier = inputs.map(([name]) => [name, target.inputs.get(name) ?? {}]);
    put(target, inputs);
    const undo = () => (put(target, earlier), offer());
    show(frame, hint("Now under Inputs."), button("Undo", undo, { "data-key": "adopt" }));
  }

  if (origin) offered = { origin, tensors };
  offer();
  return frame;
}

/** Whoever shares work after a fit may believe that it holds the estimates. `onUse` is called once it does. */
export function unusedEstimates(onUse) {
  if (offered?.origin.workId !== work.id || offered.origin.work.source !== work.source) return null;
  const inputs = asInputs(offered.tensors, work);
  const values = ({ text, file } = {}) => file?.tensor.base64 ?? text;
  if (inputs.every(([name, input]) => values(input) === values(work.inputs.get(name)))) return null;
  const use = () => (put(work, inputs), onUse());
  return staleNote("The inputs don't hold the job's estimates.", "Use the estimates", use);
}
