// Files on the user's disk, in and out.

import { byId, html } from "./dom.js";
import { attempt } from "./problems.js";
import { button } from "./widgets.js";

/** A button that passes the picked file to `onFile`, even if it is the same file as last time. */
export function fileButton(text, label, onFile) {
  const picker = html("input", { type: "file", hidden: "" });
  picker.onchange = () => {
    const [file] = picker.files;
    picker.value = "";
    if (file) onFile(file);
  };
  return html(
    "span",
    {},
    button(text, () => picker.click(), { "aria-label": label }),
    picker,
  );
}

export function onDrop(element, onFile) {
  element.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  element.addEventListener("drop", (event) => {
    const [file] = event.dataTransfer.files;
    if (!file) return;
    event.preventDefault();
    event.stopPropagation();
    onFile(file);
  });
}

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `make()` gives the content, or a promise of it. */
export const downloadButton = (name, make, text = name.split(".").at(-1).toUpperCase()) =>
  button(text, () => attempt(byId("page-problem"), async () => download(name, await make())), {
    class: "quiet",
    "aria-label": `Download ${name}`,
  });
