// A minimization, followed from its start to its end.

import { Problem, events, get, post } from "./api.js";
import { heading, html, show } from "./dom.js";
import { cards, curve } from "./plots.js";
import { formatNumber, toNested } from "./tensors.js";

const MAX_STEPS = 300;

/** Shows the loss as it falls. The solution's button passes it to `adopt`. */
export async function minimize(pipelinePath, inputs, adopt, signal) {
  const started = await post(`${pipelinePath}/minimize`, { inputs, max_steps: MAX_STEPS }, signal);
  const path = `v1/jobs/${started.id}`;
  const cancel = () => post(`${path}/cancel`, {});
  signal.addEventListener("abort", cancel);

  const progress = html("figure", { class: "progress" });
  const button = html("button", { onclick: cancel }, "Cancel");
  const header = heading("Loss");
  header.append(button);
  show("job", header, progress);

  const losses = new Map();
  for await (const job of events(`${path}/events`, signal)) {
    if (job.loss !== undefined) losses.set(job.step, Number(job.loss));
    draw(progress, job, [...losses.keys()], [...losses.values()]);
  }
  signal.removeEventListener("abort", cancel);

  const job = await get(`${path}?encoding=data`, signal);
  button.remove();
  if (job.error) throw new Problem(job.error);
  const steps = job.history.map((_, i) => i * job.history_stride);
  draw(progress, job, steps, job.history.map(Number));
  const warnings = job.warnings.map((warning) => html("p", { class: "warning" }, warning));
  const solution = Object.entries(job.solution ?? {}).map(([name, tensor]) => [name, toNested(tensor)]);
  const title = heading("Solution");
  title.append(html("button", { onclick: () => adopt(Object.fromEntries(solution)) }, "Use as inputs"));
  show("job", header, progress, warnings, solution.length ? [title, cards(job.solution)] : null);
}

function draw(figure, { status, stop_reason, step, loss }, positions, values) {
  const state = stop_reason ?? status;
  const summary = loss === undefined ? state : `${state}: ${formatNumber(Number(loss))} at step ${step}`;
  const logarithmic = values.every((value) => value > 0);
  figure.replaceChildren(
    html("figcaption", {}, summary),
    curve(values, { positions, logarithmic, width: 680, height: 220 }),
  );
}
