// A field for each of the pipeline's inputs. What was typed outlives edits of the pipeline.

import { Problem, post } from "./api.js";
import { html, show } from "./dom.js";
import { describe } from "./tensors.js";

export class Inputs {
  #texts = new Map();
  #fields = new Map();
  #onError;

  constructor(onError) {
    this.#onError = onError;
  }

  fill(values) {
    for (const [name, value] of Object.entries(values)) this.#set(name, JSON.stringify(value).replaceAll(",", ", "));
  }

  clear() {
    this.#texts.clear();
  }

  /** `specs` is the pipeline's `inputs`. */
  declare(specs) {
    this.#fields.clear();
    show(
      "inputs",
      specs.map((spec) => this.#row(spec)),
    );
  }

  /** The values by name. An empty field is left out, for the input's default. */
  read() {
    const filled = [...this.#fields].filter(([, field]) => field.value.trim());
    return Object.fromEntries(filled.map(([name, field]) => [name, parse(name, field.value)]));
  }

  /** Marks the field that `pointer` leads into, and no other. */
  mark(pointer) {
    for (const [name, field] of this.#fields) field.ariaInvalid = `${pointer}/`.startsWith(`/inputs/${name}/`);
  }

  #set(name, text) {
    this.#texts.set(name, text);
    if (this.#fields.has(name)) this.#fields.get(name).value = text;
  }

  #row(spec) {
    const { name } = spec;
    const field = html("input", {
      "aria-label": `Value of ${name}`,
      placeholder: spec.default ?? (spec.shape?.length ? "[1, 2, 3]" : "1.5"),
      spellcheck: false,
      value: this.#texts.get(name) ?? "",
      oninput: () => this.#texts.set(name, field.value),
    });
    const picker = html("input", { type: "file", hidden: "", onchange: () => this.#upload(name, picker.files[0]) });
    this.#fields.set(name, field);
    return [
      html("span", { class: "name", title: spec.description ?? "" }, name),
      html("span", { class: "type" }, describe(spec)),
      field,
      html("button", { "aria-label": `File for ${name}`, onclick: () => picker.click() }, "File…", picker),
    ];
  }

  async #upload(name, file) {
    try {
      this.fill({ [name]: { ref: (await post("v1/tensors/file", file)).ref } });
    } catch (error) {
      this.#onError(Object.assign(error, { pointer: `/inputs/${name}` }));
    }
  }
}

function parse(name, text) {
  try {
    return JSON.parse(text);
  } catch ({ message }) {
    const detail = `The value of ${name} is not JSON, such as 1.5 or [[1, 2], [3, 4]]. ${message}`;
    throw new Problem({ code: "invalid_request", detail, pointer: `/inputs/${name}` });
  }
}
