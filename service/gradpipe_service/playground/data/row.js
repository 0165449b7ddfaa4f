// The row of one input: its text, or the file or column that it takes.

import { html, show } from "../page/dom.js";
import { fileButton, onDrop } from "../page/files.js";
import { attempt, problemSlot, showProblem } from "../page/problems.js";
import { actionRow, checkbox, choice, quietButton, textBox, warnings } from "../page/widgets.js";
import { sketchLiteral } from "../tensors/literals.js";
import { describe, isFloat } from "../tensors/tensor.js";
import { changed } from "../work/session.js";
import { entry } from "../work/work.js";
import { loadFile } from "./loading.js";
import { channelChoices, converted } from "./pictures.js";
import { preview, sketch } from "./preview.js";
import { boundTensor, uploading } from "./values.js";

const TYPED = "typed";
const COLUMN = "column:";
const LONGEST_SKETCHED = 200_000;

export class Row {
  #work;
  #spec;
  #body = html("div", { class: "value" });
  #status = html("div", { class: "hint", role: "status" });
  #problem = problemSlot();

  constructor(work, spec) {
    [this.#work, this.#spec] = [work, spec];
    const name = html("span", { class: "name", title: spec.description }, spec.name);
    const label = html("div", { class: "label" }, name, html("span", { class: "type" }, describe(spec)));
    const attributes = { class: "input", role: "group", "aria-label": `Input ${spec.name}` };
    this.element = html("div", attributes, label, this.#body, this.#status, this.#problem);
    onDrop(this.element, (file) => this.#load(file));
    this.draw();
  }

  /** Shows an error of this input, or takes the last one away. */
  mark(error) {
    this.#body.querySelector("input, select")?.setAttribute("aria-invalid", Boolean(error));
    if (error) showProblem(this.#problem, error);
    else show(this.#problem);
    return this.element;
  }

  draw() {
    const { name } = this.#spec;
    const { file, column } = this.#work.inputs.get(name) ?? {};
    const handle = boundTensor(this.#work, name);
    const picker = fileButton("File…", `File for ${name}`, (file) => this.#load(file));
    const shape = handle && html("span", { class: "type" }, describe(handle));
    if (file) {
      const remove = quietButton("✕", `Remove the file of ${name}`, () => this.#bind({ file: undefined }));
      const about = html("div", { class: "about" }, html("span", {}, file.name), shape, this.#pictureControls(file));
      const shown = file.picture && ["all", "rgb"].includes(file.picture.channels) ? file.picture.original : handle;
      show(this.#body, about, preview(name, shown), actionRow(remove, picker), warnings(file.warnings));
    } else if (column !== undefined) {
      const about = html("div", { class: "about" }, this.#sources(column), shape);
      const missing = !handle && warnings([`The table has no column “${column}”. Choose one for ${name}.`]);
      show(this.#body, about, handle && preview(name, handle), actionRow(picker), missing);
    } else show(this.#body, this.#text(), actionRow(this.#spec.shape.length > 0 && this.#sources(), picker));
  }

  #text() {
    const { name, shape } = this.#spec;
    const frame = html("div", { class: "preview" });
    const drawSketch = (text = "") => {
      const tensor = shape.length > 0 && text.length < LONGEST_SKETCHED && sketchLiteral(text);
      show(frame, tensor && tensor.data.length > 1 && sketch(name, tensor));
    };
    const onInput = (text) => {
      entry(this.#work.inputs, name).text = text;
      this.mark(null);
      drawSketch(text);
      changed("typed", this.#work);
    };
    const { text } = this.#work.inputs.get(name) ?? {};
    const list = `${"[".repeat(shape.length)}1, 2${"]".repeat(shape.length)}`;
    const example = shape.length ? `such as ${list}${isFloat(this.#spec) ? ", or 0 for all" : ""}` : "a number";
    drawSketch(text);
    return [textBox(`Value of ${name}`, text, onInput, { placeholder: this.#spec.default ?? example }), frame];
  }

  #sources(column) {
    if (!this.#work.table && column === undefined) return null;
    const names = new Set([...(this.#work.table?.columns.keys() ?? []), column].filter((name) => name !== undefined));
    const options = [[TYPED, "typed"], ...[...names].map((name) => [COLUMN + name, `column ${name}`])];
    const choose = (value) => this.#bind({ column: value === TYPED ? undefined : value.slice(COLUMN.length) });
    return choice(`Source of ${this.#spec.name}`, options, column === undefined ? TYPED : COLUMN + column, choose);
  }

  #pictureControls(file) {
    if (!file.picture) return null;
    const { name } = this.#spec;
    const convert = (change) =>
      this.#upload(file.name, async () => {
        const picture = { ...file.picture, ...change };
        Object.assign(file, { picture, tensor: await converted(picture, this.#spec) });
      });
    const ways = channelChoices(file.picture.original, this.#spec);
    return [
      ways.length > 1 &&
        choice(`Channels of ${name}`, ways, file.picture.channels, (channels) => convert({ channels })),
      isFloat(this.#spec) &&
        checkbox("scale to 0–1", file.picture.isScaled, (isScaled) => convert({ isScaled }), `Scale ${name} to 0–1`),
    ];
  }

  #bind(fields) {
    Object.assign(entry(this.#work.inputs, this.#spec.name), fields);
    this.mark(null);
    changed("bound", this.#work);
  }

  #load(file) {
    return this.#upload(file.name, () => loadFile(this.#work, this.#spec, file));
  }

  async #upload(name, action) {
    this.mark(null);
    show(this.#status, `Loading ${name}…`);
    await attempt(this.#problem, async () => {
      await uploading(this.#work, action).finally(() => show(this.#status));
      this.mark(null);
      changed("bound", this.#work);
    });
  }
}
