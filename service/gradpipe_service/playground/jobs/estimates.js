// A fit's results: estimates with their errors, the fit over the data, and the outputs.

import { html } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { heading, table } from "../page/widgets.js";
import { cards } from "../plots/card.js";
import { rowsToCsv, toCsv, toNpy } from "../tensors/formats.js";
import { elementText, toError } from "../tensors/numbers.js";
import { decode, decodeAll, elementName, isComplex, magnitudes, sizeOf } from "../tensors/tensor.js";
import { adoptButton } from "./adopting.js";
import { overlay } from "./overlay.js";

const [MOST_LISTED, MOST_CORRELATED] = [32, 12];

/** A row for each element: its name, and what `cells(name, position)` gives. */
export const elementRows = (tensors, cells) =>
  [...tensors].flatMap(([name, { shape }]) =>
    Array.from({ length: sizeOf({ shape }) }, (_, i) => [elementName(name, shape, i), ...cells(name, i)]),
  );

/** Of a few unknowns the correlations, which can be read at a glance. */
function covarianceView(covariance, solution) {
  const [size] = covariance.shape;
  const names = size > 1 && size <= MOST_CORRELATED ? elementRows(solution, () => []).flat() : [];
  if (names.length !== size) {
    return [heading("Covariance", "of the unknowns, in order"), cards([["covariance", covariance]])];
  }
  const at = (i, j) => covariance.data[i * size + j];
  const cell = (i, j) => {
    const correlation = at(i, j) / Math.sqrt(at(i, i)) / Math.sqrt(at(j, j));
    return Number.isFinite(correlation) ? correlation.toFixed(3) : "none";
  };
  const files = [
    downloadButton("covariance.csv", () => toCsv(covariance), "covariance.csv"),
    downloadButton("covariance.npy", () => toNpy(covariance), "covariance.npy"),
  ];
  const rows = names.map((name, i) => [name, ...names.map((_, j) => cell(i, j))]);
  return [heading("Correlations", "of the estimates", files), table("Correlations", ["unknown", ...names], rows)];
}

export function estimatesView(job, origin, lossCurve) {
  const [solution, errors, outputs] = [job.solution, job.standard_errors, job.outputs].map(decodeAll);
  if (!solution.size) return lossCurve;
  const columns = ["unknown", "estimate", ...(errors.size ? ["standard error"] : [])];
  const exactCells = (name, i) =>
    [solution, errors].filter(({ size }) => size).map((of) => elementText(of.get(name), i));
  const cells = (name, i) => {
    const [text, tensor] = [exactCells(name, i), solution.get(name)];
    if (!errors.size || isComplex(tensor)) return text;
    const error = errors.get(name).data[i];
    return [html("span", { title: text[0] }, toError(tensor.data[i], error)), `± ${toError(error, error)}`];
  };
  const chosen = (tensors, isListed) =>
    new Map([...tensors].filter(([, each]) => sizeOf(each) <= MOST_LISTED === isListed));
  const rows = elementRows(chosen(solution, true), cells);
  const csv = downloadButton("estimates.csv", () => rowsToCsv([columns, ...elementRows(solution, exactCells)]));
  const curves = [...outputs].filter(([, tensor]) => tensor.shape.length === 1 && !isComplex(tensor));
  const residuals = job.method === "least_squares" && curves[0]?.[0] === [...outputs.keys()][0] && curves.shift()?.[0];
  return [
    heading("Estimates", null, csv, adoptButton("Use as inputs", solution, origin)),
    rows.length > 0 && table("Estimates", columns, rows),
    cards(chosen(solution, false)),
    cards(
      chosen(errors, false),
      (name) => `error of ${name}`,
      (name) => `${name}_error`,
    ),
    origin &&
      overlay(job, origin.work, new Map(curves.map(([name, each]) => [name, { y: magnitudes(each) }])), residuals),
    lossCurve,
    outputs.size > 0 && [heading("Outputs", "at the estimates"), cards(outputs)],
    job.covariance && covarianceView(decode(job.covariance), solution),
  ];
}
