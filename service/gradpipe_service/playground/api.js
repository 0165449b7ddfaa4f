// The service's routes. Paths are relative, so the page also works behind a proxy's prefix.

import { byId } from "./dom.js";

export class Problem extends Error {
  constructor({ code, detail, pointer, column }) {
    super(detail);
    Object.assign(this, { code, pointer, column });
  }
}

export const apiKey = () => byId("key").value.trim();

async function send(path, options) {
  const authorization = apiKey() ? { Authorization: `Bearer ${apiKey()}` } : {};
  const reply = await fetch(path, { ...options, headers: { ...options.headers, ...authorization } });
  if (reply.ok) return reply;
  const fallback = { code: String(reply.status), detail: reply.statusText };
  throw new Problem(await reply.json().catch(() => fallback));
}

export const get = async (path, signal) => (await send(path, { signal })).json();

/** `body` is a file, JSON text, or a value to send as JSON. */
export async function post(path, body, signal) {
  const headers = { "Content-Type": body instanceof Blob ? "application/octet-stream" : "application/json" };
  const content = body instanceof Blob || typeof body === "string" ? body : JSON.stringify(body);
  return (await send(path, { method: "POST", headers, body: content, signal })).json();
}

/** The data of each server-sent event. EventSource would do, but it can't send a key. */
export async function* events(path, signal) {
  const reader = (await send(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}
