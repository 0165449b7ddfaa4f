// JSON laid out as pipelines are written: a line for each input and stage, as far as it fits.

import { isLosslessNumber, parse, stringify } from "../vendor/lossless-json.js";

const WIDTH = 100;

const isNested = (value) => value instanceof Object && !isLosslessNumber(value);
const holdsObjects = (value) => Array.isArray(value) && value.some((item) => isNested(item) && !Array.isArray(item));

function layOut(value, indent) {
  if (!isNested(value)) return stringify(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value).map(
    ([key, member]) => (open === "[" ? "" : `${stringify(key)}: `) + layOut(member, `${indent}  `),
  );
  const line = open + members.join(", ") + close;
  if (!indent || holdsObjects(value) || line.includes("\n")) {
    return `${open}\n${members.map((member) => `${indent}  ${member}`).join(",\n")}\n${indent}${close}`;
  }
  if (open === "[" || indent.length + line.length <= WIDTH) return line;
  return line.replace(members.join(", "), () => wrapped(members, `${indent} `));
}

function wrapped([first, ...members], indent) {
  const lines = [first];
  for (const member of members) {
    if (indent.length + lines.at(-1).length + member.length < WIDTH) lines.push(`${lines.pop()}, ${member}`);
    else lines.push(member);
  }
  return lines.join(`,\n${indent}`);
}

export const tidy = (json) => `${layOut(parse(json), "")}\n`;
