// The page's address names the work that it shows, so a reload, Back and a second tab each find their own.

import { byId } from "../page/dom.js";
import { Problem, attempt } from "../page/problems.js";
import { EXAMPLES, fromExample } from "./examples.js";
import { keepWork, keptTitles, keptWork } from "./library.js";
import { fromLink } from "./portable.js";
import { on, open, work } from "./session.js";
import { fromModel } from "./stored.js";

const NOT_HERE = "This address names work that another browser keeps. Ask for a link made with Share.";

let latest = 0;
let onExample;

export const addressOf = (kind, name) => new URL(`#${kind}=${name}`, location).href;

/** Shows new work, and keeps it. */
export function adopt(next) {
  latest++;
  history.pushState(null, "", addressOf("work", next.id));
  open(next);
  return keepWork(next);
}

export function go(kind, name) {
  history.pushState(null, "", addressOf(kind, name));
  return follow();
}

async function named(kind, name) {
  if (kind === "example") return fromExample(name);
  if (kind === "link") return fromLink(name);
  if (kind === "model") return fromModel(name.replace("%40", "@"));
  const kept = await keptWork(name);
  if (!kept) throw new Problem({ detail: NOT_HERE });
  return kept;
}

async function usual() {
  const [last] = await keptTitles().catch(() => []);
  return last ? ["work", last.id] : ["example", [...EXAMPLES.keys()][0]];
}

async function show(kind, name) {
  const turn = ++latest;
  const next = await named(kind, name);
  if (turn !== latest) return;
  open(next);
  if (kind === "example") onExample();
  else if (kind !== "work") await keepWork(next);
}

async function follow() {
  const [, ...asked] = location.hash.match(/^#(work|example|link|model)=(.*)/) ?? [];
  if (asked.length) await attempt(byId("page-problem"), () => show(...asked));
  if (asked.length && work) return;
  const fallback = await usual();
  if (!asked.length) history.replaceState(null, "", addressOf(...fallback));
  await show(...fallback);
}

/** An example is the page's own, so `runExample` is called when one opens. Nothing else runs unasked. */
export function startAddress(runExample) {
  onExample = runExample;
  const name = (shown) => {
    const address = addressOf("work", work.id);
    if (shown === work && location.href !== address) history.replaceState(null, "", address);
  };
  on("edited saved", name);
  on("key", () => location.hash.startsWith("#work=") || follow());
  addEventListener("hashchange", follow);
  return follow();
}
