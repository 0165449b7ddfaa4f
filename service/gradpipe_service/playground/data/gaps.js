// Rows of the table that lack a value in a column that an input takes. One such row spoils a whole fit.

import { html, show } from "../page/dom.js";
import { attempt, problemSlot } from "../page/problems.js";
import { button, counted } from "../page/widgets.js";
import { keep, load } from "../service/store.js";
import { isFloat, partsOf } from "../tensors/tensor.js";
import { changed } from "../work/session.js";
import { takenColumns } from "./columns.js";
import { uploading } from "./values.js";

const NO_LABEL = -1;

/** The `rows` that have a gap, and the `names` of the columns that it is in. */
async function findGaps(work) {
  const { columns, labels } = work.table;
  const [rows, names] = [new Set(), new Set()];
  for (const name of takenColumns(work)) {
    if (!isFloat(columns.get(name)) && !labels.has(name)) continue;
    const isGap = labels.has(name) ? (code) => code === NO_LABEL : Number.isNaN;
    (await load(columns.get(name))).data.forEach((value, row) => isGap(value) && (rows.add(row), names.add(name)));
  }
  return { rows, names: [...names].join(", ") };
}

async function leaveOutGaps(work) {
  const [table, { rows, names }] = [work.table, await findGaps(work)];
  if (!rows.size) return;
  const columns = new Map();
  for (const [name, handle] of table.columns) {
    const { dtype, shape, data } = await load(handle);
    const kept = data.filter((_, i) => !rows.has(Math.floor(i / partsOf(handle))));
    columns.set(name, await keep({ dtype, shape: [shape[0] - rows.size], data: kept }));
  }
  const warnings = [...table.warnings, `Left out: ${counted(rows.size, "row")} with no value for ${names}.`];
  if (work.table === table) work.table = { ...table, columns, warnings };
}

export function hasRows({ columns }) {
  const shapes = [...columns.values()].map(({ shape }) => shape);
  return shapes.length > 0 && shapes.every((shape) => shape.length === 1 && shape[0] === shapes[0][0]);
}

/** It stays empty if there are none. A pipeline may mask them itself, so they are left out only on request. */
export function gapsNote(work) {
  const [frame, problem] = [html("div"), problemSlot()];
  const leaveOut = () =>
    attempt(problem, async () => {
      await uploading(work, () => leaveOutGaps(work));
      show(frame);
      changed("bound", work);
    });
  const offer = ({ rows, names }) => {
    if (!rows.size) return;
    const text = html("span", {}, `There is no value for ${names} in ${counted(rows.size, "row")}.`);
    show(frame, html("p", { class: "notice caution" }, text, button("Leave out those rows", leaveOut)), problem);
  };
  if (work.table && hasRows(work.table)) findGaps(work).then(offer, () => {}); // The column's own row says what is wrong.
  return frame;
}
