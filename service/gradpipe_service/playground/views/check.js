// The last run's gradient, tested against finite differences.

import { html, show } from "../page/dom.js";
import { attempt, problemSlot } from "../page/problems.js";
import { button, hint, table, warnings } from "../page/widgets.js";
import { post } from "../service/api.js";
import { brief } from "../tensors/numbers.js";

export function gradientCheck(path, inputs) {
  const [verdict, problem] = [html("div", { role: "status" }), problemSlot()];
  const row = ([name, { passed, error }]) => [name, passed ? "agrees" : "disagrees", brief(error ?? NaN, 2)];
  const check = () =>
    attempt(problem, async () => {
      show(verdict, hint("Checking…"));
      const reply = await post(`${path}/check`, { inputs }).finally(() => show(verdict));
      const rows = Object.entries(reply.inputs).map(row);
      show(verdict, table("Check", ["input", "verdict", "relative error"], rows), warnings(reply.warnings));
    });
  return [html("p", {}, button("Check against finite differences", check)), verdict, problem];
}
