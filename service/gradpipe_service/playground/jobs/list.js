// The service's jobs, newest first. The list keeps itself current, through reloads and restarts.

import { byId, html, show } from "../page/dom.js";
import { isOpen } from "../page/tabs.js";
import { button, heading, hint, when } from "../page/widgets.js";
import { get, list } from "../service/api.js";
import { askForKey } from "../service/key.js";
import { on } from "../work/session.js";
import { showJob } from "./detail.js";
import { originOf } from "./origins.js";
import { METHODS } from "./request.js";
import { badge, isActive, progressOf } from "./states.js";

const [POLL_MILLISECONDS, AT_FIRST] = [2000, 20];
const CHOSEN = "gradpipe.job";

const [rows, trouble] = [html("div"), html("div", { role: "status" })];
const pipelineNames = new Map();
const titles = new Map();

let jobs = new Map();
let listed = AT_FIRST;
let chosen = null;
let timer;
let changes = 0;

async function titleOf({ id, model, pipeline }) {
  const own = (await originOf(id))?.work.title ?? model;
  if (own) return own;
  if (!pipelineNames.has(pipeline)) {
    pipelineNames.set(
      pipeline,
      await get(`v1/pipelines/${pipeline}`).then(
        (reply) => reply.pipeline.name,
        () => null,
      ),
    );
  }
  return pipelineNames.get(pipeline) ?? `pipeline ${pipeline.slice(0, 8)}`;
}

const newestFirst = () => [...jobs.values()].sort((a, b) => b.created_at - a.created_at);
const visible = () => newestFirst().filter((job, position) => position < listed || isActive(job));

function row(job) {
  const text = [
    html("strong", {}, titles.get(job.id) ?? "…"),
    " ",
    badge(job),
    " ",
    html("small", {}, [METHODS.get(job.method)?.title, progressOf(job), when(job.created_at * 1000)].join(" · ")),
  ];
  const attributes = { class: "item", "data-key": job.id, "aria-current": job.id === chosen };
  return html(
    "li",
    {},
    button(text, () => choose(job.id), attributes),
  );
}

/** A row stays in place while its text changes, or a click that spans the change would be lost. */
function draw() {
  const active = [...jobs.values()].filter(isActive).length;
  byId("job-count").textContent = active || "";
  const next = visible().map(row);
  const items = [...rows.querySelectorAll("[data-key]")];
  if (next.length && String(items.map((item) => item.dataset.key)) === String(visible().map(({ id }) => id))) {
    for (const [position, item] of items.entries()) {
      item.ariaCurrent = next[position].firstChild.ariaCurrent;
      item.replaceChildren(...next[position].firstChild.childNodes);
    }
    return;
  }
  const more =
    jobs.size > next.length &&
    html(
      "li",
      {},
      button("Show more", () => ((listed *= 3), refresh())),
    );
  show(
    rows,
    next.length ? html("ul", { class: "items jobs" }, next, more) : hint("There is none yet. Fit starts one."),
  );
}

function update(job) {
  if (!jobs.has(job.id)) return;
  if (isActive(job) !== isActive(jobs.get(job.id))) changes++;
  jobs.set(job.id, job);
  draw();
}

function choose(id) {
  chosen = id;
  if (id) sessionStorage.setItem(CHOSEN, id);
  showJob(id, { onChange: update, onGone: () => (changes++, refresh()) });
  draw();
}

async function fetchJobs() {
  const changesThen = changes;
  const items = await list("v1/jobs");
  if (changes !== changesThen) return fetchJobs(); // The reply may be older than what the page knows.
  jobs = new Map(items.map((job) => [job.id, job]));
  if (!jobs.has(chosen)) {
    const earlier = sessionStorage.getItem(CHOSEN);
    choose(jobs.has(earlier) ? earlier : (newestFirst()[0]?.id ?? null));
  }
  for (const job of visible()) if (!titles.has(job.id)) titles.set(job.id, await titleOf(job));
}

async function refresh() {
  const error = await fetchJobs().catch((error) => error);
  const needsKey = error && (askForKey(error), error.code === "unauthorized");
  show(
    trouble,
    error &&
      html("p", { class: "warning" }, needsKey ? error.message : `The list may be out of date. ${error.message}`),
  );
  draw();
  clearTimeout(timer);
  if (!needsKey && (isOpen("jobs") || [...jobs.values()].some(isActive)))
    timer = setTimeout(refresh, POLL_MILLISECONDS);
}

export function addJob(job) {
  changes++;
  jobs.set(job.id, job);
  choose(job.id);
  refresh();
}

export function startJobs() {
  show(byId("job-list"), heading("Jobs", "they run on the service, even with this page closed"), trouble, rows);
  on("tab", () => isOpen("jobs") && refresh());
  on("key", () => ((chosen = null), refresh()));
  refresh();
}
