// The last run as a program to paste. A key is read from the environment, never copied.

import { apiKey } from "./api.js";
import { heading, html } from "./dom.js";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ url, source, id, route, request }) {
  const key = apiKey() ? ' -H "Authorization: Bearer $GRADPIPE_API_KEY"' : "";
  // printf is built into the shell, so a body of any length fits.
  const post = (path, body) =>
    `printf %s ${shellQuote(body)} |\n  curl -sS --fail-with-body${key} --json @- ${shellQuote(url + path)}\n`;
  return `${post("/v1/pipelines", source.trim())}\n${post(`/v1/pipelines/${id}/${route}`, JSON.stringify(request))}`;
}

/** A Python literal, with a line for each member of the outer `levels`. */
function literal(value, levels = 0, indent = "") {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value === null) return "None";
  if (typeof value !== "object") return JSON.stringify(value);
  const isList = Array.isArray(value);
  const members = Object.entries(value).map(
    ([key, member]) => (isList ? "" : `${JSON.stringify(key)}: `) + literal(member, levels - 1, `${indent}    `),
  );
  const [open, close] = isList ? "[]" : "{}";
  if (levels <= 0 || (isList && typeof value[0] !== "object")) return open + members.join(", ") + close;
  return `${open}\n${members.map((member) => `${indent}    ${member},\n`).join("")}${indent}${close}`;
}

function tensorLiteral(value) {
  if (value?.ref) return `gradpipe.client.StoredTensor(${literal(value.ref)})`;
  if (value?.data) return `np.array(${literal(value.data)}, float).reshape(${literal(value.shape ?? [-1])})`;
  return JSON.stringify(value).includes('"') ? `np.array(${literal(value)}, float)` : literal(value);
}

function python({ url, source, route, request }) {
  const fields = Object.entries(request).map(([field, tensors]) => {
    const members = Object.entries(tensors).map(([name, value]) => `    ${literal(name)}: ${tensorLiteral(value)},\n`);
    return `${field} = {\n${members.join("")}}`;
  });
  return `${apiKey() ? "import os\n\n" : ""}import numpy as np

import gradpipe

pipeline = ${literal(JSON.parse(source), 2)}
${fields.join("\n")}

client = gradpipe.Client(${literal(url)}${apiKey() ? ', os.environ["GRADPIPE_API_KEY"]' : ""})
result = client.compile(pipeline).${route}(${Object.keys(request).join(", ")})
print(result.outputs, result.gradients)
`;
}

function copyable(title, code) {
  const text = html("pre", { "aria-label": title }, code);
  const button = html("button", { "aria-label": `Copy as ${title}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(text);
    await navigator.clipboard?.writeText(code); // Plain HTTP has no clipboard, except on localhost.
    button.textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C";
  };
  const header = heading(title);
  header.append(button);
  return [header, text];
}

export function snippets(call) {
  const withUrl = { ...call, url: new URL(".", location).href.slice(0, -1) };
  return [copyable("curl", curl(withUrl)), copyable("Python", python(withUrl))];
}
