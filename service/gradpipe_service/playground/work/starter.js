// New work: a blank pipeline, or a straight line through two columns of a table, to be edited into a model.

import { loadTable } from "../data/columns.js";
import { newWork } from "./work.js";

const BLANK = `{
  "inputs": [
    {"name": "x", "dtype": "float64", "shape": ["N"]}
  ],
  "stages": [
    {"name": "loss", "expr": "sum(x**2)"}
  ],
  "outputs": ["loss"]
}
`;

const LINE = `{
  "inputs": [
    {"name": "a", "dtype": "float64"},
    {"name": "b", "dtype": "float64"},
    {"name": "x", "dtype": "float64", "shape": ["N"], "differentiable": false},
    {"name": "y", "dtype": "float64", "shape": ["N"], "differentiable": false}
  ],
  "stages": [
    {"name": "model", "expr": "a + b * x"},
    {"name": "residuals", "expr": "model - y"}
  ],
  "outputs": ["residuals", "model"]
}
`;

export const blankWork = () => newWork({ title: "Untitled", source: BLANK });

/** Unless columns are called so, `x` and `y` take the first that hold numbers. */
export async function fromTable(file) {
  const inputs = { a: { text: "1" }, b: { text: "1" } };
  const work = newWork({ title: file.name.replace(/\.\w+$/, ""), source: LINE, inputs });
  await loadTable(work, file);
  const { columns, labels } = work.table;
  const taken = [...work.inputs.values()].map(({ column }) => column);
  const isFree = (name) => columns.get(name).shape.length === 1 && !labels.has(name) && !taken.includes(name);
  const free = [...columns.keys()].filter(isFree);
  for (const name of ["x", "y"]) if (!work.inputs.has(name)) work.inputs.set(name, { column: free.shift() });
  return work;
}
