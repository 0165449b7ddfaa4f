// One job: its progress while it runs, and its results afterwards.

import { declaredInputs } from "../data/declared.js";
import { gapsNote } from "../data/gaps.js";
import { boundTensor, unknownsOf } from "../data/values.js";
import { byId, html, show } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { attempt, problemSlot, showProblem } from "../page/problems.js";
import { actionRow, button, counted, hint, quietButton, warnings } from "../page/widgets.js";
import { getText, post, remove } from "../service/api.js";
import { brief } from "../tensors/numbers.js";
import { staleNote } from "../views/stale.js";
import { adopt } from "../work/address.js";
import { on, work } from "../work/session.js";
import { fromPipeline } from "../work/stored.js";
import { copyOf } from "../work/work.js";
import { drawsView } from "./draws.js";
import { estimatesView } from "./estimates.js";
import { follow } from "./follow.js";
import { LossCurve } from "./loss.js";
import { forgetOrigin, originOf } from "./origins.js";
import { METHODS } from "./request.js";
import { badge, isActive, progressOf } from "./states.js";

const AWAY = "The service doesn't answer. The page rejoins the job as soon as it does.";

let following = new AbortController();
let noteOrigin = () => {};

/** Whether the inputs that a job held still have the same values in `work`. */
function hasSameData(then) {
  const specs = declaredInputs(then.source);
  const unknowns = unknownsOf(then, specs);
  const value = (of, name) => JSON.stringify(boundTensor(of, name) ?? of.inputs.get(name)?.text, ["ref", "base64"]);
  return specs.every((spec) => unknowns.includes(spec) || value(then, spec.name) === value(work, spec.name));
}

/** Why the job is not of the work on the screen, if it isn't. */
function distance(origin) {
  if (!origin) return "This job was started elsewhere.";
  if (origin.workId !== work?.id) return `This job belongs to other work, “${origin.work.title}”.`;
  if (origin.work.source !== work.source) return "This job is of an earlier version of the pipeline.";
  return !hasSameData(origin.work) && "This job is of earlier data.";
}

function facts({ seconds, divergences, violation, ...job }) {
  const extras = [
    divergences !== undefined && counted(divergences, "divergence"),
    violation !== undefined && `constraints missed by ${brief(violation, 2)}`,
  ];
  return [progressOf(job), `${brief(seconds, 2)} s`, ...extras].filter(Boolean).join(" · ");
}

function controls(job, problem, onGone) {
  const path = `v1/jobs/${job.id}`;
  if (isActive(job)) return button("Cancel", () => attempt(problem, () => post(`${path}/cancel`, {})));
  const erase = () =>
    remove(path)
      .then(() => forgetOrigin(job.id))
      .then(onGone);
  return [
    downloadButton("job.json", () => getText(`${path}?encoding=data`)),
    quietButton(
      "Delete",
      "Delete the job",
      () => confirm("Delete this job and its results?") && attempt(problem, erase),
    ),
  ];
}

async function present(id, { onChange, onGone }, signal, problem) {
  const origin = await originOf(id);
  signal.throwIfAborted();
  const [title, state, actions, loss] = [html("h2"), html("span", { role: "status" }), actionRow(), new LossCurve()];
  const [progress, note, results] = [hint(), html("div"), html("div", {}, loss.element)];
  show(byId("job"), html("div", { class: "heading" }, title, state, actions), progress, note, problem, results);

  let job;
  const reopen = async () =>
    adopt(origin ? copyOf(origin.work) : await fromPipeline(job.pipeline, `job ${id.slice(0, 8)}`));
  noteOrigin = () =>
    show(note, distance(origin) && staleNote(distance(origin), "Open its pipeline", () => attempt(problem, reopen)));
  noteOrigin();
  for await (const next of follow(id, signal)) {
    signal.throwIfAborted();
    if (!next) {
      show(state, badge({ status: "reconnecting" }));
      progress.textContent = AWAY;
      continue;
    }
    if (!job || isActive(job) !== isActive(next)) show(actions, controls(next, problem, onGone));
    onChange((job = next));
    title.textContent = METHODS.get(job.method).title;
    if (state.textContent !== badge(job).textContent) show(state, badge(job));
    progress.textContent = facts(job);
    loss.add(job);
  }
  if (job.error) showProblem(problem, { message: job.error.detail });
  if (job.stop_reason === "not_finite_at_start") return show(results, origin?.workId === work?.id && gapsNote(work));
  show(results, warnings(job.warnings), job.draws ? drawsView(job, origin) : estimatesView(job, origin, loss.element));
}

/** `onChange(job)` hears of each new state, and `onGone()` of the job's deletion. */
export async function showJob(id, listeners) {
  following.abort();
  const { signal } = (following = new AbortController());
  if (!id) return show(byId("job"));
  const problem = problemSlot();
  await present(id, listeners, signal, problem).catch((error) => signal.aborted || showProblem(problem, error));
}

on("opened source typed bound", () => noteOrigin());
