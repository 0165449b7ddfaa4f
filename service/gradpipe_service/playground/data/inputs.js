// A row for each of the pipeline's inputs. What was typed outlives edits of the pipeline.

import { jsonFault } from "../editor/syntax.js";
import { byId, show } from "../page/dom.js";
import { ownProblems } from "../page/problems.js";
import { hint } from "../page/widgets.js";
import { changed, emit, on, work } from "../work/session.js";
import { bindColumns } from "./columns.js";
import { declaredInputs } from "./declared.js";
import { Row } from "./row.js";

let rows = new Map();

/** A row whose declaration is the same stays, with its picture and its error. */
function declare() {
  const row = (spec, spelling = JSON.stringify(spec), old = rows.get(spec.name)) =>
    old?.spelling === spelling ? old : Object.assign(new Row(work, spec), { spelling });
  const before = [...rows.values()];
  rows = new Map(declaredInputs(work.source).map((spec) => [spec.name, row(spec)]));
  const after = [...rows.values()];
  if (after.length && after.length === before.length && after.every((row, i) => row === before[i])) return;
  show(byId("inputs"), after.length ? after.map((row) => row.element) : hint("The pipeline declares no inputs."));
  emit("declared");
}

export const clearInputProblems = () => rows.forEach((row) => row.mark(null));

export function startInputs() {
  on("opened", () => {
    rows.clear();
    declare();
  });
  on("source", () => {
    if (jsonFault(work.source)) return; // Half-typed text keeps the rows that it had.
    declare();
    if (bindColumns(work, (input) => !input)) changed("bound");
  });
  on("bound", () => rows.forEach((row) => row.draw()));
  ownProblems((error) => rows.get(error.pointer?.match(/^\/inputs\/([^/]+)/)?.[1])?.mark(error));
}
