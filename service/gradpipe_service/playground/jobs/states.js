// A job's state in words.

import { html } from "../page/dom.js";
import { brief } from "../tensors/numbers.js";

export const isActive = ({ status }) => status === "queued" || status === "running";

/** `succeeded` only says that a fit ran to an end, so the reason for that end is shown. */
export function badge({ status, stop_reason, warnings }) {
  const isDoubtful = status === "succeeded" && (stop_reason ? stop_reason !== "converged" : warnings.length > 0);
  return html(
    "span",
    { class: `badge ${isDoubtful ? "doubtful" : status}` },
    (stop_reason ?? status).replaceAll("_", " "),
  );
}

export const progressOf = ({ step, loss }) =>
  `step ${step.toLocaleString("en")}${loss === undefined ? "" : `, loss ${brief(Number(loss), 6)}`}`;
