// A job's estimates, put into the inputs.

import { declaredInputs } from "../data/declared.js";
import { inputFrom } from "../data/values.js";
import { html, show } from "../page/dom.js";
import { button, hint } from "../page/widgets.js";
import { changed, work } from "../work/session.js";

/** A button, which then offers to bring back what it replaced. */
export function adoptButton(text, tensors) {
  const frame = html("span", { class: "actions" });
  const offer = (...note) => show(frame, note, button(text, adopt, { "data-key": "adopt" }));

  function adopt() {
    const target = work;
    const names = declaredInputs(target.source).flatMap(({ name }) => (tensors.has(name) ? [name] : []));
    if (!names.length) return offer(hint("The open pipeline has no such inputs."));
    const earlier = names.map((name) => [name, target.inputs.get(name) ?? {}]);
    const put = (inputs) => {
      for (const [name, input] of inputs) target.inputs.set(name, input);
      changed("bound", target);
    };
    put(names.map((name) => [name, inputFrom(tensors.get(name), "estimate")]));
    show(
      frame,
      hint("Now under Inputs."),
      button("Undo", () => (put(earlier), offer()), { "data-key": "adopt" }),
    );
  }

  offer();
  return frame;
}
