// A note on a view that shows an earlier pipeline, or earlier inputs.

import { html } from "../page/dom.js";
import { button } from "../page/widgets.js";

export const staleNote = (text, action, onAction) =>
  html("p", { class: "notice stale" }, html("span", {}, text), action && button(action, onAction));
