// Places in JSON text. The service reports a JSON Pointer and a column; an editor needs offsets.

const TOKEN = /"(?:[^"\\\n]|\\.)*"?|[{}[\],:]|[^\s{}[\],:"]+/g;

/** The text's tokens, each with its `start`, `end`, `kind`, and the `pointer` of the value that it belongs to. */
export function tokenize(text) {
  const open = [];
  let previous = "";
  return Array.from(text.matchAll(TOKEN), ({ 0: token, index: start }) => {
    const parent = open.at(-1);
    let kind = token.startsWith('"') ? "string" : "{}[],:".includes(token) ? "punctuation" : "literal";
    if (kind === "string" && parent?.isObject && "{,".includes(previous)) {
      kind = "key";
      parent.member = token.slice(1, -1).replaceAll("~", "~0").replaceAll("/", "~1");
    }
    if (token === "," && parent && !parent.isObject) parent.member += 1;
    if (token === "}" || token === "]") open.pop();
    const pointer = token === "," ? null : open.map(({ member }) => `/${member}`).join("");
    if (token === "{" || token === "[") open.push({ isObject: token === "{", member: 0 });
    previous = token;
    return { start, end: start + token.length, kind, pointer };
  });
}

/** The span of what `pointer` names, or of the nearest value that holds it; within a string, of the word at `column`. */
export function locate(text, pointer, column) {
  const tokens = tokenize(text).filter((token) => token.pointer === pointer);
  if (!tokens.length) return pointer ? locate(text, pointer.slice(0, pointer.lastIndexOf("/"))) : null;
  const value = tokens.at(-1);
  if (!column || value.kind !== "string") return { start: tokens[0].start, end: value.end };
  // A column counts the characters of the decoded string, where an escape or a surrogate pair is one.
  const characters = text.slice(value.start + 1, value.end).match(/\\ud[89ab]..\\u....|\\u....|\\.|./giu);
  const start = Math.min(value.start + 1 + characters.slice(0, column - 1).join("").length, value.end - 1);
  return { start, end: start + text.slice(start).match(/^[\p{L}\p{N}_]+|^./su)[0].length };
}

/** The span that a `JSON.parse` error names, in the words of Chromium or of Firefox. */
export function locateSyntaxError(text, { message }) {
  const [, line, column] = message.match(/line (\d+) column (\d+)/) ?? [];
  if (!line) return null;
  const before = text.split("\n").slice(0, line - 1);
  const start = Math.min(before.join("").length + before.length + Number(column) - 1, text.length - 1);
  return { start, end: start + 1 };
}
