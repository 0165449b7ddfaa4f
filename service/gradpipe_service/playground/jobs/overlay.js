// The fit, drawn over the data. Which vector is which is a guess that the user can change.

import { declaredInputs } from "../data/declared.js";
import { boundTensor } from "../data/values.js";
import { html, show, whenSeen } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { actionRow, choice, field, hint } from "../page/widgets.js";
import { figure, pictureButton } from "../plots/card.js";
import { chart } from "../plots/chart.js";
import { load } from "../service/store.js";
import { rowsToCsv } from "../tensors/formats.js";
import { sketchLiteral } from "../tensors/literals.js";
import { isComplex, magnitudes } from "../tensors/tensor.js";
import { impliedCurve } from "./implied.js";

const NONE = "";

/** By name, the vectors that the job held still, and whose length is one of `lengths`. */
async function dataVectors(work, unknowns, lengths) {
  const vectors = new Map();
  for (const spec of declaredInputs(work.source)) {
    if (spec.shape.length !== 1 || isComplex(spec) || Object.hasOwn(unknowns, spec.name)) continue;
    const handle = boundTensor(work, spec.name);
    const tensor = handle ? await load(handle) : sketchLiteral(work.inputs.get(spec.name)?.text ?? "");
    if (lengths.includes(tensor?.shape[0])) vectors.set(spec.name, magnitudes(tensor));
  }
  return vectors;
}

/** The share of the data's variance that the curve leaves. */
function misfit(data, curve) {
  const mean = data.reduce((sum, value) => sum + value, 0) / data.length;
  const squares = (of) => data.reduce((sum, value, i) => sum + (value - of(i)) ** 2, 0);
  return data.length === curve?.length ? squares((i) => curve[i]) / squares(() => mean) : NaN;
}

const isSorted = (values) => values.every((value, i) => !i || value >= values[i - 1]);

class Overlay {
  #implied = new Map();
  #frame = html("div");
  #rows = () => [];

  constructor(job, work, curves, residuals, vectors) {
    Object.assign(this, { job, work, curves, residuals, vectors });
  }

  async #curve(fit, data) {
    if (this.curves.has(fit)) return this.curves.get(fit);
    if (!this.#implied.has(data)) {
      // An input that can't take other numbers, such as one of integers, is not the data.
      const y = impliedCurve(this.job, this.work, this.residuals, data, this.vectors.get(data)).catch(() => null);
      this.#implied.set(data, y);
    }
    return { y: await this.#implied.get(data) };
  }

  /** The output and the data that lie closest. Failing that, the last input in which the residuals are linear. */
  async #guess() {
    const pairs = [...this.curves].flatMap(([fit, { y }]) =>
      [...this.vectors].map(([data, values]) => ({ fit, data, misfit: misfit(values, y) })),
    );
    const [best] = pairs.filter((pair) => pair.misfit >= 0).sort((a, b) => a.misfit - b.misfit);
    if (!this.residuals || best?.misfit < 1) return best;
    const lastFirst = [...this.vectors.keys()].reverse();
    for (const data of lastFirst) if ((await this.#curve(NONE, data)).y) return { fit: NONE, data };
    return best;
  }

  async #draw({ fit, data, across }) {
    const [{ y, band }, seen] = [await this.#curve(fit, data), this.vectors.get(data)];
    const x = this.vectors.get(across);
    if (!y) return show(this.#frame, hint(`The residuals are not linear in ${data}. Add the curve to the outputs.`));
    if (y.length !== seen.length || (x && x.length !== y.length))
      return show(this.#frame, hint("Their lengths differ."));
    const titleOf = (name) => this.work.inputs.get(name)?.column ?? name;
    const series = [
      { label: data, y: seen, style: "points", hue: "faint" },
      { label: band ? `mean of ${fit}` : fit || "fit", y, hue: "series-0" },
      ...(band ?? []).map(([label, y]) => ({ label, y, style: "edge", hue: "series-0" })),
    ];
    const xLabel = x ? across : "index";
    const row = (_, i) => [x ? x[i] : i, ...series.map(({ y }) => y[i])];
    this.#rows = () => [[xLabel, ...series.map(({ label }) => label)], ...Array.from(y, row)];
    const titled = { xLabel: titleOf(xLabel), series: series.with(0, { ...series[0], label: titleOf(data) }) };
    show(this.#frame, chart("The fit over the data", { x, ...titled, height: 240, band: band && [3, 2] }));
  }

  async card() {
    const chosen = await this.#guess();
    if (!chosen) return null;
    const names = [...this.vectors.keys()];
    const others = names.filter(
      (name) => name !== chosen.data && this.vectors.get(name).length === this.vectors.get(chosen.data).length,
    );
    chosen.across = others.find((name) => isSorted(this.vectors.get(name)) && new Set(this.vectors.get(name)).size > 1);
    chosen.across ??= names.indexOf(others[0]) < names.indexOf(chosen.data) && others.length ? others[0] : NONE;
    const chooser = (label, key, values, extra) => {
      const options = [...values.map((name) => [name, name]), ...(extra ? [[NONE, extra]] : [])];
      return field(
        label,
        choice(`Overlay's ${label}`, options, chosen[key], (name) =>
          this.#draw(Object.assign(chosen, { [key]: name })),
        ),
      );
    };
    const choosers = [
      chooser("fit", "fit", [...this.curves.keys()], this.residuals && `from ${this.residuals}`),
      chooser("data", "data", names),
      chooser("x", "across", names, "index"),
    ];
    await this.#draw(chosen);
    const files = actionRow(
      downloadButton("fit.csv", () => rowsToCsv(this.#rows())),
      pictureButton("fit", this.#frame),
    );
    return figure("Fit", [html("span", { class: "choosers" }, choosers), files], this.#frame);
  }
}

/** `curves` are `{y, band}` by output. `residuals` names the output of a least-squares fit, if it is a vector. */
export function overlay(job, work, curves, residuals) {
  const frame = html("div");
  const lengths = [...curves.values()].map(({ y }) => y.length).concat(residuals ? job.outputs[residuals].shape : []);
  const draw = async () => {
    const vectors = await dataVectors(work, job.solution ?? job.draws, lengths);
    show(frame, await new Overlay(job, work, curves, residuals, vectors).card());
  };
  if (lengths.length)
    whenSeen(frame, () => draw().catch(({ message }) => show(frame, hint(`The fit can't be drawn. ${message}`))));
  return frame;
}
