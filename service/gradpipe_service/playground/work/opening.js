// The dialog that opens work: kept here, an example, a model, or a file.

import { openDialog } from "../page/dialog.js";
import { html, show } from "../page/dom.js";
import { fileButton } from "../page/files.js";
import { attempt, problemSlot } from "../page/problems.js";
import { actionRow, button, choice, hint, quietButton, when } from "../page/widgets.js";
import { list } from "../service/api.js";
import { adopt, go } from "./address.js";
import { EXAMPLES } from "./examples.js";
import { forgetWork, keptTitles } from "./library.js";
import { fromFile } from "./portable.js";
import { work } from "./session.js";
import { blankWork, fromTable } from "./starter.js";
import { fromModel, fromOnnx } from "./stored.js";

export const workInFile = async (file) =>
  /\.onnx$/i.test(file.name) ? fromOnnx(file) : ((await fromFile(file)) ?? fromTable(file));

function item(title, note, onOpen, ...actions) {
  const text = [html("strong", {}, title), " ", html("small", {}, note)];
  return html("li", {}, button(text, onOpen, { class: "item" }), actions);
}

const items = (rows, otherwise) => (rows.length ? html("ul", { class: "items" }, rows) : hint(otherwise));

export function chooseWork() {
  const [kept, models, problem] = [html("div"), html("div"), problemSlot()];
  const status = html("span", { role: "status", class: "hint" });

  const visit = (kind, name) => () => (dialog.close(), go(kind, name));
  const take = (make) =>
    attempt(problem, async () => {
      status.textContent = "Opening…";
      const next = await Promise.resolve()
        .then(make)
        .finally(() => (status.textContent = ""));
      dialog.close();
      await adopt(next);
    });

  async function showKept() {
    const row = ({ id, title, savedAt }) => {
      const forget = () => confirm(`Delete “${title}” from this browser?`) && forgetWork(id).then(showKept);
      const action =
        id === work.id ? html("small", {}, "on the screen") : quietButton("Delete", `Delete ${title}`, forget);
      return item(
        title || "Untitled",
        when(savedAt),
        id === work.id ? () => dialog.close() : visit("work", id),
        action,
      );
    };
    show(kept, items((await keptTitles()).map(row), "What you edit is kept here, in this browser."));
  }

  function modelRow({ name, version, description, created_at }) {
    const versions = Array.from({ length: Math.min(version, 1000) }, (_, i) => [version - i, `@${version - i}`]);
    const chosen = choice(`Version of ${name}`, versions, version, () => {});
    const onOpen = () => take(() => fromModel(`${name}@${chosen.value}`));
    return item(name, description || when(created_at * 1000), onOpen, chosen);
  }

  const dialog = openDialog(
    "Open",
    actionRow(
      button("New pipeline", () => take(blankWork)),
      fileButton("File…", "Open a file", (file) => take(() => workInFile(file))),
      html("span", { class: "hint" }, "a table to fit, saved work, a pipeline's JSON, or ONNX"),
      status,
    ),
    problem,
    [html("h3", {}, "Your work"), kept],
    html("h3", {}, "Examples"),
    items([...EXAMPLES].map(([name, { title, note }]) => item(title, note, visit("example", name)))),
    [html("h3", {}, "Models on this service"), models],
  );
  attempt(problem, async () => {
    await showKept();
    show(models, items((await list("v1/models")).map(modelRow), "None has been published yet."));
  });
}
