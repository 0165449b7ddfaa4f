// A fit's loss, step by step.

import { html, show } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { actionRow } from "../page/widgets.js";
import { span } from "../plots/axes.js";
import { figure, pictureButton } from "../plots/card.js";
import { chart } from "../plots/chart.js";
import { rowsToCsv } from "../tensors/formats.js";

const [REDRAW_MILLISECONDS, MOST_POINTS] = [250, 20_000];

export class LossCurve {
  #losses = new Map();
  #body = html("div");
  #drawnAt = -Infinity;

  constructor() {
    const csv = () => rowsToCsv([["step", "loss"], ...this.#losses]);
    const files = actionRow(downloadButton("loss.csv", csv), pictureButton("loss", this.#body));
    this.element = figure("Loss", [html("span", { class: "name" }, "loss"), files], this.#body);
    this.element.hidden = true;
  }

  /** `job` is a saved one, with its history, or an event. */
  add({ history, history_stride, step, loss }) {
    if (history) this.#losses = new Map(history.map((value, i) => [i * history_stride, Number(value)]));
    if (loss !== undefined) this.#losses.set(step, Number(loss));
    if (this.#losses.size > MOST_POINTS) this.#losses = new Map([...this.#losses].filter((_, i) => i % 2 === 0));
    if (history || performance.now() - this.#drawnAt > REDRAW_MILLISECONDS) this.#draw();
  }

  #draw() {
    this.#drawnAt = performance.now();
    this.element.hidden = !this.#losses.size;
    const [x, y] = [Float64Array.from(this.#losses.keys()), Float64Array.from(this.#losses.values())];
    const [low, high] = span(y);
    const isLogarithmic = low > 0 && high / low > 100;
    show(this.#body, chart("Plot of the loss", { x, xLabel: "step", series: [{ label: "loss", y }], isLogarithmic }));
  }
}
