// Requests to the service. Paths are relative, so the page also works behind a proxy's prefix.

import { Problem } from "../page/problems.js";
import { stringify } from "../vendor/lossless-json.js";
import { authorization } from "./key.js";

export const isUnreachable = ({ code }) => ["unreachable", "overloaded"].includes(code);

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  throw new Problem({ code: "unreachable", detail: "The service doesn't answer. Check that it runs, and try again." });
}

async function send(path, options) {
  const headers = { ...options.headers, ...authorization() };
  const reply = await fetch(path, { ...options, headers }).catch(unreachable);
  if (reply.ok) return reply;
  const code = reply.status >= 500 ? "unreachable" : "invalid_request"; // Only a proxy answers without JSON.
  const fallback = { code, detail: `The service answered ${reply.status} ${reply.statusText}.` };
  throw new Problem(await reply.json().catch(() => fallback));
}

export const getText = async (path, signal) => (await send(path, { signal })).text().catch(unreachable);

export const get = async (path, signal) => JSON.parse(await getText(path, signal));

export const remove = (path) => send(path, { method: "DELETE" });

/** `body` is a file, JSON text, or a value to send as JSON, whose numbers keep the digits that were typed. */
export async function post(path, body, signal) {
  const headers = { "Content-Type": body instanceof Blob ? "application/octet-stream" : "application/json" };
  const content = body instanceof Blob || typeof body === "string" ? body : stringify(body);
  return (await send(path, { method: "POST", headers, body: content, signal })).json().catch(unreachable);
}

/** The items on all the pages of a list. */
export async function list(path) {
  const items = [];
  for (let cursor = ""; cursor !== undefined;) {
    const page = await get(`${path}?limit=1000${cursor && `&cursor=${cursor}`}`);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return items;
}

/** The data of each server-sent event. EventSource would do, but it can't send a key. */
export async function* events(path, signal) {
  const reader = (await send(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}
