// The work that this browser keeps. Every edit is saved at once.

import { byId } from "../page/dom.js";
import { showProblem } from "../page/problems.js";
import { createStore, del, get, update, values } from "../vendor/idb-keyval.js";
import { emit, on } from "./session.js";
import { forked, newWork, toJson } from "./work.js";

const RESCUED = "gradpipe.unsaved.";

const store = createStore("gradpipe-work", "work");
const thisPage = Math.random();
const lastSeen = new WeakMap();
const unsaved = new Map();

const recordOf = (work) => ({
  id: work.id,
  isForeign: work.isForeign,
  fields: toJson(work),
  savedAt: Date.now(),
  writer: thisPage,
  follows: lastSeen.get(work),
});

/** Whether it was written. It isn't if another tab has changed the same work meanwhile. */
async function write(record) {
  let isFree;
  const replace = (old) => {
    isFree = !old || old.writer === record.writer || old.savedAt === record.follows;
    return isFree && !(old?.writer === record.writer && old.savedAt > record.savedAt) ? record : old;
  };
  await update(record.id, replace, store);
  return isFree;
}

async function save(work, record = recordOf(work)) {
  unsaved.set(work, record);
  if (!(await write(record))) {
    if (work.id === record.id) forked(work);
    return save(work);
  }
  if (unsaved.get(work) === record) unsaved.delete(work);
  emit("saved", work);
}

export const keepWork = (work) =>
  save(work).catch((error) => {
    const message = `This browser can't keep your work (${error.message}). Save it as a file before you leave.`;
    showProblem(byId("page-problem"), { message });
  });

export async function keptWork(id) {
  const record = await get(id, store);
  if (!record) return null;
  const work = newWork(record.fields, record);
  lastSeen.set(work, record.savedAt);
  return work;
}

/** The latest first. */
export async function keptTitles() {
  const records = (await values(store)).sort((a, b) => b.savedAt - a.savedAt);
  return records.map(({ id, savedAt, fields }) => ({ id, savedAt, title: fields.title }));
}

export const forgetWork = (id) => del(id, store);

export async function startLibrary() {
  on("edited", keepWork);
  // A page that closes may drop its last write to the database, but not one to localStorage.
  addEventListener("pagehide", () => {
    for (const record of unsaved.values()) localStorage.setItem(RESCUED + record.id, JSON.stringify(record));
  });
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(RESCUED))) {
    const record = JSON.parse(localStorage.getItem(key));
    await save(newWork(record.fields, record), record);
    localStorage.removeItem(key);
  }
}
