// Work on its way to others: as a file, as a link, or as a model.

import { declaredInputs } from "../data/declared.js";
import { hasValue, readInputs, unknownsOf, uploaded } from "../data/values.js";
import { unusedEstimates } from "../jobs/adopting.js";
import { openDialog } from "../page/dialog.js";
import { html, show } from "../page/dom.js";
import { download } from "../page/files.js";
import { Problem, attempt, problemSlot, showProblem } from "../page/problems.js";
import { checkbox, copyButton, field, hint, textBox, warnings } from "../page/widgets.js";
import { post } from "../service/api.js";
import { compile } from "../service/compiling.js";
import { askForKey } from "../service/key.js";
import { addressOf } from "./address.js";
import { toFile, toLink } from "./portable.js";
import { work } from "./session.js";

const LONG_LINK = 32_000;

const plainName = (title) =>
  title
    .toLowerCase()
    .replace(/@\d+$/, "")
    .replace(/[^\w.-]+/g, "-")
    .replace(/^[_.-]+|-+$/g, "")
    .slice(0, 63);

function linkRow(label, address) {
  const box = html("input", { "aria-label": label, readonly: "", value: address });
  return html("div", { class: "joined" }, box, copyButton(`Copy the ${label.toLowerCase()}`, box));
}

export async function saveFile() {
  const saved = await uploaded(work);
  const { text, isComplete } = await toFile(saved);
  download(`${plainName(saved.title) || "work"}.gradpipe.json`, text);
  if (isComplete) return;
  throw new Problem({ detail: "The file is saved, but without the data that the service couldn't give just now." });
}

export function shareLink() {
  const [body, problem] = [html("div"), problemSlot()];
  async function draw() {
    const { text, isComplete } = await toLink(await uploaded(work));
    const data = isComplete ? "its data" : "references to its larger data, which open only on this service";
    show(
      body,
      unusedEstimates(() => attempt(problem, draw)),
      hint(`The link holds the pipeline, the fit's settings and ${data}. It holds no key, and runs nothing by itself.`),
      linkRow("Link", addressOf("link", text)),
      text.length > LONG_LINK && warnings(["This link is long, and mail or chat may cut it. A saved file is safer."]),
    );
  }
  openDialog("Share", body, problem);
  attempt(problem, draw);
}

export function publishModel() {
  const [done, problem] = [html("div", { role: "status" }), problemSlot()];
  const given = declaredInputs(work.source).filter(({ name }) => hasValue(work, name));
  const bound = new Set(unknownsOf(work, given).map(({ name }) => name));
  const toggle = (name) => (isBound) => bound[isBound ? "add" : "delete"](name);
  const name = textBox("Name", plainName(work.title), () => {}, { required: "" });
  const description = textBox("Description", "", () => {});

  async function publish() {
    const [{ id }, inputs] = [await compile(work), await readInputs(await uploaded(work), [...bound])];
    const request = { pipeline: id, inputs, description: description.value || undefined };
    const model = await post(`v1/models/${encodeURIComponent(name.value.trim())}`, request);
    const label = `${model.name}@${model.version}`;
    show(
      done,
      html("p", {}, "Published ", html("strong", {}, label), ". That name stands for a pipeline's id in every route."),
      linkRow("Model's link", addressOf("model", label)),
    );
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = true;
    show(problem);
    // The dialog covers the page, so every error is shown in it.
    await publish().catch((error) => (askForKey(error), showProblem(problem, error).scrollIntoView()));
    form.ariaBusy = false;
  }

  const boxes = given.map(({ name }) => checkbox(name, bound.has(name), toggle(name), `Bind ${name}`));
  const form = html(
    "form",
    { onsubmit },
    hint("A model is this pipeline under a name, with some inputs bound to their present values."),
    [field("Name", name), field("Description", description)],
    html("fieldset", {}, html("legend", {}, "Inputs to bind"), boxes.length ? boxes : hint("None has a value.")),
    html("button", { class: "primary" }, "Publish"),
  );
  const reminder = html(
    "div",
    {},
    unusedEstimates(() => show(reminder, hint("The estimates are now under Inputs."))),
  );
  openDialog("Publish as a model", reminder, form, problem, done);
}
