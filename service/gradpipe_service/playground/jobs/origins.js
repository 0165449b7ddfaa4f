// The work as it was when each job of this browser started. The service doesn't give a job's data back.

import { createStore, del, get, set } from "../vendor/idb-keyval.js";
import { newWork, toJson } from "../work/work.js";

const store = createStore("gradpipe-jobs", "origins");

export const rememberOrigin = (job, snapshot, workId) => set(job, { fields: toJson(snapshot), workId }, store);

export const forgetOrigin = (job) => del(job, store);

/** `{work, workId}`, or nothing for a job that started elsewhere. */
export async function originOf(job) {
  const record = await get(job, store);
  return record && { work: newWork(record.fields), workId: record.workId };
}
