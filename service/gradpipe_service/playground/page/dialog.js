// A modal dialog. The browser keeps the focus inside it, and gives it back afterwards.

import { html } from "./dom.js";
import { heading, quietButton } from "./widgets.js";

export function openDialog(title, ...content) {
  const close = quietButton("✕", "Close", () => dialog.close());
  const dialog = html("dialog", { "aria-label": title }, heading(title, null, close), content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
