// Completion: fields and their values from the schema, and in an expression the built-ins and the pipeline's names.

import { get } from "../service/api.js";
import { findNodeAtLocation, getLocation, parseTree, visit } from "../vendor/jsonc-parser.js";
import { EXPRESSION_FIELDS, KEYWORDS } from "./colours.js";

const WORD = /[\p{L}\p{N}_]*/u;
const WHOLE_WORD = /^[\p{L}\p{N}_]*$/u;
const DEFINING_FIELDS = /^(name|names|index|args|counter|count|time|shape)$/;
const NAMING_FIELDS = /^(outputs?|shape|steps|reverse)$/;

let language;

const fieldOf = (path) => path.findLast((step) => typeof step === "string") ?? "";

function schemaAt(path) {
  const resolved = (schema) => (schema?.$ref ? language.pipeline.$defs[schema.$ref.split("/").at(-1)] : schema);
  const inside = (schema, step) => resolved(typeof step === "number" ? schema?.items : schema?.properties?.[step]);
  return path.reduce(inside, resolved(language.pipeline));
}

/** The names that the text defines, but for the one being typed at `position`. */
function ownNames(text, position) {
  const names = new Map();
  visit(text, {
    onLiteralValue(label, offset, length, _line, _column, pathOf) {
      const [path, isTyped] = [pathOf(), offset < position && position <= offset + length];
      if (isTyped || path.length < 2 || !DEFINING_FIELDS.test(fieldOf(path))) return;
      if (!/^[\p{L}][\p{L}\p{N}_]*$/u.test(label) || names.has(label)) return;
      const detail = { name: fieldOf(path.slice(0, -1)).replace(/s$/, ""), shape: "size" }[fieldOf(path)];
      names.set(label, { label, detail, boost: 1 });
    },
  });
  return [...names.values()];
}

const builtIns = () => [
  ...Object.entries(language.functions).map(([label, detail]) => ({ label, detail })),
  ...[...language.constants, ...KEYWORDS, "range"].map((label) => ({ label, boost: -1 })),
];

/** Replaces the word and any quotes around it with `text`, and leaves the cursor `back` characters from its end. */
const replacing =
  (text, back = 0) =>
  (view, _, from, to) => {
    const isQuoted = view.state.sliceDoc(from - 1, from) === '"';
    const [rest] = view.state.sliceDoc(to, to + 100).match(isQuoted ? /^\w*"?/ : /^\w*/);
    const changes = { from: from - isQuoted, to: to + rest.length, insert: text };
    view.dispatch({ changes, selection: { anchor: changes.from + text.length - back }, userEvent: "input.complete" });
  };

function fields(text, path, hasValue) {
  const present = findNodeAtLocation(parseTree(text), path)?.children?.map(({ children }) => children?.[0].value) ?? [];
  const option = ([label, { description, type }]) => {
    const empty = { string: '""', array: "[]", object: "{}" }[type] ?? "";
    const apply = hasValue ? replacing(`"${label}"`) : replacing(`"${label}": ${empty}`, empty.length / 2);
    return { label, info: description, apply };
  };
  return Object.entries(schemaAt(path)?.properties ?? {})
    .filter(([label]) => !present.includes(label))
    .map(option);
}

function options(text, from, position) {
  const { path, isAtPropertyKey, previousNode } = getLocation(text, position);
  if (isAtPropertyKey) return fields(text, path.slice(0, -1), /^\w*"?\s*:/.test(text.slice(position)));
  const schema = schemaAt(path);
  const values = schema?.enum ?? (schema?.type === "boolean" && [true, false]);
  if (values) return values.map((value) => ({ label: String(value), apply: replacing(JSON.stringify(value)) }));
  if (previousNode?.type !== "string" || /\d/.test(text[from])) return [];
  if (EXPRESSION_FIELDS.test(fieldOf(path))) return [...ownNames(text, position), ...builtIns()];
  return NAMING_FIELDS.test(fieldOf(path)) ? ownNames(text, position) : [];
}

export async function complete(context) {
  const { from } = context.matchBefore(WORD);
  if (from === context.pos && !context.explicit) return null;
  language ??= await get("playground/language").catch(() => undefined); // The check of the text reports the cause.
  if (!language) return null;
  return { from, options: options(context.state.doc.toString(), from, context.pos), validFor: WHOLE_WORD };
}
