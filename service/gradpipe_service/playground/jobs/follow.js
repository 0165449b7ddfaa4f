// Follows a job to its end, across broken connections and restarts of the service.

import { events, get, isUnreachable } from "../service/api.js";
import { isActive } from "./states.js";

const RETRY_MILLISECONDS = 1000;

/** Gives the job as saved, then each event, and so on until it has finished. `null` says that the service is away. */
export async function* follow(id, signal) {
  for (;;) {
    try {
      const job = await get(`v1/jobs/${id}?encoding=base64`, signal);
      yield job;
      if (!isActive(job)) return;
      let hasEnded = false;
      for await (const event of events(`v1/jobs/${id}/events`, signal)) {
        hasEnded = !isActive(event);
        if (!hasEnded) yield event;
      }
      if (hasEnded) continue;
    } catch (error) {
      if (!isUnreachable(error)) throw error;
      yield null;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}
