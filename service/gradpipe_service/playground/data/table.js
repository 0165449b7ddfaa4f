// The work's table: loading one, and what it holds.

import { byId, html, show } from "../page/dom.js";
import { fileButton, onDrop } from "../page/files.js";
import { attempt } from "../page/problems.js";
import { counted, hint, quietButton, warnings } from "../page/widgets.js";
import { describe } from "../tensors/tensor.js";
import { changed, on, work } from "../work/session.js";
import { dropTable, loadTable, takenColumns } from "./columns.js";
import { gapsNote, hasRows } from "./gaps.js";
import { clearInputProblems } from "./inputs.js";
import { uploading } from "./values.js";

const LISTED = 12;

const listed = (texts) => texts.slice(0, LISTED).join(", ") + (texts.length > LISTED ? ", …" : "");

function load(file, target = work) {
  show(byId("table-status"), `Loading ${file.name}…`);
  return attempt(byId("table-problem"), async () => {
    await uploading(target, () => loadTable(target, file)).finally(() => show(byId("table-status")));
    show(byId("table-problem"));
    clearInputProblems();
    changed("bound", target);
  });
}

function extent(table) {
  const columns = [...table.columns.values()];
  if (!hasRows(table)) return counted(columns.length, "tensor");
  return `${counted(columns[0].shape[0], "row")} × ${counted(columns.length, "column")}`;
}

function draw() {
  if (!work.table) return show(byId("table"));
  const { name, columns, labels } = work.table;
  const taken = takenColumns(work);
  const chip = ([column, handle]) =>
    html("li", { class: taken.has(column) ? "taken" : null, title: describe(handle) }, column);
  const codes = ([column, texts]) => hint(`${column}: ${listed(texts.map((text, code) => `${code} is ${text}`))}`);
  const remove = quietButton("✕", "Remove the table", () => (dropTable(work), changed("bound")));
  show(
    byId("table"),
    html("div", { class: "about" }, html("strong", {}, name), html("span", {}, extent(work.table)), remove),
    html("ul", { class: "chips", "aria-label": "Columns" }, [...columns].slice(0, 100).map(chip)),
    [...labels].filter(([column]) => taken.has(column)).map(codes),
    warnings(work.table.warnings),
    gapsNote(work),
    !taken.size && warnings(["No column has the name of an input. Choose a column beside each input that needs one."]),
  );
}

export function startTable() {
  show(byId("table-picker"), fileButton("Load a table…", "Load a table", load));
  onDrop(byId("data"), load);
  on("opened bound declared", draw);
  on("opened", () => show(byId("table-problem")));
}
