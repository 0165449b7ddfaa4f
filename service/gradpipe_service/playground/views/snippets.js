// The last run as a program to paste. A key is read from the environment, never copied.

import { byId, html, show } from "../page/dom.js";
import { copyButton, heading, hint, scroller } from "../page/widgets.js";
import { apiKey } from "../service/key.js";
import { toLiteral } from "../tensors/literals.js";
import { decode } from "../tensors/tensor.js";
import { isLosslessNumber, parse, stringify } from "../vendor/lossless-json.js";
import { on } from "../work/session.js";
import { run } from "./results.js";
import { staleNote } from "./stale.js";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ url, source, id, route, request }) {
  const key = apiKey() ? ' -H "Authorization: Bearer $GRADPIPE_API_KEY"' : "";
  // printf is built into the shell, so a body of any length fits.
  const post = (path, body) =>
    `printf %s ${shellQuote(body)} |\n  curl -sS --fail-with-body${key} --json @- ${shellQuote(url + path)}\n`;
  return `${post("/v1/pipelines", source.trim())}\n${post(`/v1/pipelines/${id}/${route}`, stringify(request))}`;
}

/** A Python literal, with a line for each member of the outer `levels`. */
function literal(value, levels = 0, indent = "") {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value === null) return "None";
  if (typeof value !== "object" || isLosslessNumber(value)) return stringify(value);
  const isList = Array.isArray(value);
  const members = Object.entries(value).map(
    ([key, member]) => (isList ? "" : `${stringify(key)}: `) + literal(member, levels - 1, `${indent}    `),
  );
  const [open, close] = isList ? "[]" : "{}";
  if (levels <= 0 || (isList && typeof value[0] !== "object")) return open + members.join(", ") + close;
  return `${open}\n${members.map((member) => `${indent}    ${member},\n`).join("")}${indent}${close}`;
}

function tensorLiteral(value, isComplex) {
  if (value?.ref) return `gradpipe.client.StoredTensor(${literal(value.ref)})`;
  if (value?.base64 !== undefined) {
    const tensor = decode({ ...value, shape: value.shape.map(Number) });
    const isOnes = tensor.data.every((element) => element === 1) && !isComplex;
    return isOnes
      ? `np.ones(${literal(value.shape)})`
      : tensorLiteral(parse(toLiteral(tensor)), value.dtype.startsWith("complex"));
  }
  if (value?.data) return `np.reshape(${tensorLiteral(value.data, isComplex)}, ${literal(value.shape ?? [-1])})`;
  if (isComplex) return `np.array(${literal(value)}, float).view(complex)[..., 0]`;
  return stringify(value).includes('"') ? `np.array(${literal(value)}, float)` : literal(value);
}

function python({ url, source, route, request }) {
  const pipeline = parse(source);
  const isComplex = (name) => pipeline.inputs.some((input) => input.name === name && /^complex/.test(input.dtype));
  const member = ([name, value]) => `    ${literal(name)}: ${tensorLiteral(value, isComplex(name))},\n`;
  const fields = Object.entries(request).map(
    ([field, tensors]) => `${field} = {\n${Object.entries(tensors).map(member).join("")}}`,
  );
  return `${apiKey() ? "import os\n\n" : ""}import numpy as np

import gradpipe

pipeline = ${literal(pipeline, 2)}
${fields.join("\n")}

client = gradpipe.Client(${literal(url)}${apiKey() ? ', os.environ["GRADPIPE_API_KEY"]' : ""})
result = client.compile(pipeline).${route}(${Object.keys(request).join(", ")})
print(result.outputs, result.gradients)
`;
}

function copyable(title, code) {
  const text = html("pre", {}, code);
  return [heading(title, null, copyButton(`Copy as ${title}`, text)), scroller(`The call in ${title}`, text)];
}

export function startSnippets() {
  const [stale, shown] = [html("div"), html("div")];
  const url = new URL(".", location).href.slice(0, -1);
  show(byId("call"), stale, shown);
  on("opened", () => (show(stale), show(shown, hint("Run the pipeline to see the same call from curl and Python."))));
  on("ran", (call) => {
    show(stale);
    show(shown, copyable("Python", python({ ...call, url })), copyable("curl", curl({ ...call, url })));
  });
  on("outdated", () =>
    show(
      stale,
      staleNote("This call is from before your last change.", "Run again", () => run()),
    ),
  );
}
