// From the text in the editor to a pipeline on the service.

import { requireJson } from "../editor/syntax.js";
import { get, post } from "./api.js";

/** Says of an error in `action` that its pointer may lead into `source`. */
export async function within(source, action) {
  try {
    return await action();
  } catch (error) {
    throw Object.assign(error, { source });
  }
}

/** The compile's reply, and the `path` of its routes. A stored pipeline needs no compile, so any key can run it. */
export function compile({ source, storedAs }, signal) {
  return within(source, async () => {
    requireJson(source);
    const compiled = await post("v1/pipelines", source, signal).catch(async (error) => {
      const known = error.code === "forbidden" && storedAs && (await get(`v1/pipelines/${storedAs}`, signal));
      if (!known || JSON.stringify(known.pipeline) !== JSON.stringify(JSON.parse(source))) throw error;
      return known;
    });
    return { ...compiled, path: `v1/pipelines/${compiled.id}` };
  });
}
