// What went wrong, shown beside its cause. An error comes into view, and never takes the focus.

import { html, show } from "./dom.js";

export class Problem extends Error {
  /** As the service sends it. `source` is the pipeline's text, if `pointer` or `span` may lead into that. */
  constructor({ code = "invalid_request", detail, pointer, column, span, source }) {
    super(detail);
    Object.assign(this, { code, pointer, column, span, source });
  }
}

const owners = [];

/** `owner(error)` returns the element in which it has shown the error, if the cause lies in its part of the page. */
export const ownProblems = (owner) => owners.push(owner);

export const problemSlot = () => html("div", { class: "problem", role: "alert" });

export function showProblem(slot, error, ...place) {
  show(slot, html("p", {}, error.message), place);
  return slot;
}

export function report(error, slot) {
  const shown = owners.reduce((found, owner) => found || owner(error), null) || showProblem(slot, error);
  shown.scrollIntoView({ block: "nearest" });
  if (!(error instanceof Problem)) reportError(error);
}

/** Does what the user asked for. What goes wrong is shown in `slot`, unless it has a better place. */
export async function attempt(slot, action) {
  show(slot);
  try {
    return await action();
  } catch (error) {
    if (error.name !== "AbortError") report(error, slot);
  }
}
