// A transparent textarea over a coloured copy of its text, in which a fault can be marked.

import { html } from "./dom.js";
import { tokenize } from "./source.js";

const EXPRESSION = /\/(expr|init|next|of|while|over\/\d+|at\/\d+)$/;

export class Editor {
  #area;
  #copy;

  constructor(root) {
    this.#area = root.querySelector("textarea");
    this.#copy = root.querySelector("pre");
    this.#area.addEventListener("input", () => this.mark(null));
  }

  get text() {
    return this.#area.value;
  }

  set text(text) {
    this.#area.value = text;
    this.mark(null);
  }

  /** Paints the text, with `span` marked if there is one. */
  mark(span) {
    const tokens = tokenize(this.text);
    const { start, end } = span ?? { start: 0, end: 0 };
    const marked = span && html("mark", {}, this.#paint(tokens, start, end));
    const parts = [this.#paint(tokens, 0, start), marked ?? "", this.#paint(tokens, end, this.text.length), "\n"];
    this.#copy.replaceChildren(...parts.flat());
    marked?.scrollIntoView({ block: "nearest" });
  }

  #paint(tokens, from, to) {
    const parts = [];
    for (const { start, end, kind, pointer } of tokens) {
      if (end <= from || start >= to) continue;
      const style = kind === "string" && EXPRESSION.test(pointer) ? "expression" : kind;
      parts.push(this.text.slice(from, Math.max(from, start)));
      parts.push(html("span", { class: style }, this.text.slice(Math.max(from, start), Math.min(end, to))));
      from = Math.min(end, to);
    }
    return [...parts, this.text.slice(from, to)];
  }
}
