// A table's columns, bound to inputs by name as `--data` binds them.

import { post } from "../service/api.js";
import { handleOf } from "../service/store.js";
import { entry } from "../work/work.js";
import { declaredInputs } from "./declared.js";

const folded = (name) => name.normalize("NFKC").toLowerCase();
const simplified = (name) =>
  folded(name)
    .trim()
    .replace(/\s*[([].*[)\]]$/, "")
    .replace(/[^\p{L}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "");

/** The column for each name that has just one: spelt alike, else but for case, else without units and marks. */
function matches(columns, names) {
  const found = new Map();
  for (const spell of [String, folded, simplified]) {
    const taken = new Set(found.values());
    const unmatched = names.filter((name) => !found.has(name));
    const free = Map.groupBy(
      columns.filter((column) => !taken.has(column)),
      (column) => spell(column),
    );
    for (const [spelling, rivals] of Map.groupBy(unmatched, (name) => spell(name))) {
      if (rivals.length === 1 && free.get(spelling)?.length === 1) found.set(rivals[0], free.get(spelling)[0]);
    }
  }
  return found;
}

/** Binds the inputs that `isFree(input)` accepts, and says whether there were any. */
export function bindColumns(work, isFree) {
  const names = declaredInputs(work.source).map(({ name }) => name);
  const found = [...matches([...(work.table?.columns.keys() ?? [])], names)];
  const free = found.filter(([name]) => isFree(work.inputs.get(name)));
  for (const [name, column] of free) Object.assign(entry(work.inputs, name), { column, file: undefined });
  return free.length > 0;
}

/** It replaces the work's table. A column that was chosen for an input stays chosen if the new table has it too. */
export async function loadTable(work, file) {
  const { tensors, labels, warnings } = await post("v1/tensors/table", file);
  const columns = new Map(Object.entries(tensors).map(([name, tensor]) => [name, handleOf(tensor)]));
  work.table = { name: file.name, columns, labels: new Map(Object.entries(labels)), warnings };
  bindColumns(work, (input) => !columns.has(input?.column));
}

/** The names of the columns that inputs take. */
export function takenColumns(work) {
  const names = declaredInputs(work.source).map(({ name }) => work.inputs.get(name)?.column);
  return new Set(names.filter((name) => work.table.columns.has(name)));
}

export function dropTable(work) {
  work.table = undefined;
  for (const input of work.inputs.values()) input.column = undefined;
}
