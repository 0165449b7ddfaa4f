// Places in JSON text: of a syntax error, and of what the service names by a JSON Pointer and a column.

import { Problem } from "../page/problems.js";
import { findNodeAtLocation, parseTree, printParseErrorCode, visit } from "../vendor/jsonc-parser.js";

const STRICT = { disallowComments: true };
const WORDS = { True: "true", False: "false", None: "null", NaN: '"NaN"', Infinity: '"Infinity"' };
const MESSAGES = {
  InvalidNumberFormat: "This is not a number.",
  PropertyNameExpected: "A field's name, in double quotes, should stand here.",
  ValueExpected: "A value should stand here.",
  ColonExpected: "A colon is missing before this.",
  CommaExpected: "A comma is missing before this.",
  CloseBraceExpected: "A closing } is missing.",
  CloseBracketExpected: "A closing ] is missing.",
  EndOfFileExpected: "The JSON has ended before this.",
  InvalidCommentToken: "JSON has no comments. A description can hold a remark.",
  UnexpectedEndOfString: "This string has no closing quote on its line.",
  UnexpectedEndOfNumber: "This number is unfinished.",
  InvalidUnicode: "A \\u in this string needs four hexadecimal digits.",
  InvalidEscapeCharacter: "A backslash in a string must be doubled.",
  InvalidCharacter: "A string can't hold a tab or another control character.",
};

function explain(text, code, from, length) {
  const token = text.slice(from, from + length);
  const before = text.slice(0, from).trimEnd();
  if (/^[\]}]/.test(token) && before.endsWith(",")) {
    return { from: before.length - 1, to: before.length, message: `JSON allows no comma before ${token}.` };
  }
  const at = (message) => ({ from: Math.max(Math.min(from, text.length - 1), 0), to: from + length, message });
  if (/^['‘’“”]/.test(token)) return at('JSON takes only straight double quotes: "text".');
  if (Object.hasOwn(WORDS, token)) return at(`JSON spells ${token} as ${WORDS[token]}.`);
  if (/^[+-]?\.?\d|^-$/.test(token) && code === "InvalidSymbol") return at("JSON spells a number as 0.5 or -2e3.");
  return at(MESSAGES[code] ?? `JSON has no ${token.slice(0, 40)} outside double quotes.`);
}

/** The first syntax error, as `{from, to, message}`, if there is one. */
export function jsonFault(text) {
  let fault;
  const onError = (code, from, length) => (fault ??= explain(text, printParseErrorCode(code), from, length));
  try {
    visit(text, { onError }, STRICT);
  } catch {
    fault ??= { from: 0, to: 1, message: "The brackets nest too deeply." };
  }
  return fault;
}

export function requireJson(source) {
  const span = jsonFault(source);
  if (span) throw new Problem({ code: "invalid_pipeline", detail: span.message, span, source });
}

/** The span of what `pointer` names, or of the start of what lacks it. Within a string, of the word at `column`. */
export function locate(text, pointer, column) {
  let node = parseTree(text);
  for (const step of pointer.split("/").slice(1)) {
    const key = node.type === "array" ? Number(step) : step.replaceAll("~1", "/").replaceAll("~0", "~");
    const child = findNodeAtLocation(node, [key]);
    if (!child) return { from: node.offset, to: node.offset + 1 };
    node = child;
  }
  const end = node.offset + node.length;
  if (!column || node.type !== "string")
    return { from: (node.parent?.type === "property" ? node.parent : node).offset, to: end };
  // A column counts the characters of the decoded string, where an escape or a surrogate pair is one.
  const characters = text.slice(node.offset + 1, end).match(/\\ud[89ab]..\\u....|\\u....|\\.|./gisu);
  const from = Math.min(node.offset + 1 + characters.slice(0, column - 1).join("").length, end - 1);
  return { from, to: from + text.slice(from, end).match(/^[\p{L}\p{N}_]+|^./su)[0].length };
}
