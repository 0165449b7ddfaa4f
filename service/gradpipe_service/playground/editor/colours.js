// Colours for the JSON, and for the expressions inside its strings.

import { Decoration, EditorView, HighlightStyle, syntaxHighlighting, syntaxTree, tags } from "../vendor/codemirror.js";

export const EXPRESSION_FIELDS = /^(expr|init|next|residual|preconditioner|rate|of|while|times|over|at|derivatives)$/;
export const KEYWORDS = ["and", "else", "for", "if", "in", "not", "or", "True", "False", "None"];

const TOKEN = /(?<number>\d[\d.]*(?:e[+-]?\d+)?j?)|(?<name>[\p{L}_][\p{L}\p{N}_]*)(?=(?<call>\()|)/giu;

function isExpression(string, doc) {
  const property = string.parent.name === "Array" ? string.parent.parent : string.parent;
  const key = property.getChild("PropertyName");
  return key && EXPRESSION_FIELDS.test(doc.sliceString(key.from + 1, key.to - 1));
}

function expressionMarks({ state, viewport }) {
  const marks = [];
  const mark = (kind, from, to) => marks.push(Decoration.mark({ class: `token-${kind}` }).range(from, to));
  const enter = ({ name, from, to, node }) => {
    if (name !== "String") return;
    if (!isExpression(node, state.doc)) return void mark("string", from, to);
    for (const { 0: text, index, groups } of state.doc.sliceString(from, to).matchAll(TOKEN)) {
      const kind = groups.number ? "literal" : KEYWORDS.includes(text) ? "keyword" : groups.call && "call";
      if (kind) mark(kind, from + index, from + index + text.length);
    }
  };
  syntaxTree(state).iterate({ ...viewport, enter });
  return Decoration.set(marks, true);
}

export const colours = [
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: [tags.propertyName, tags.punctuation], class: "token-quiet" },
      { tag: [tags.number, tags.bool, tags.null], class: "token-literal" },
    ]),
  ),
  EditorView.decorations.of(expressionMarks),
];
