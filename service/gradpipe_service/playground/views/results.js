// Run: the outputs, and the gradient of the first float output.

import { declaredInputs } from "../data/declared.js";
import { clearInputProblems } from "../data/inputs.js";
import { canVary, readInputs, uploaded } from "../data/values.js";
import { checkAgain } from "../editor/checking.js";
import { byId, html, show } from "../page/dom.js";
import { attempt } from "../page/problems.js";
import { bringIntoView, isOpen } from "../page/tabs.js";
import { heading, hint, warnings } from "../page/widgets.js";
import { cards } from "../plots/card.js";
import { post } from "../service/api.js";
import { compile, within } from "../service/compiling.js";
import { sendable } from "../service/store.js";
import { brief } from "../tensors/numbers.js";
import { ARRAYS, decodeAll, encode, isFloat, sizeOf } from "../tensors/tensor.js";
import { changed, emit, on, work } from "../work/session.js";
import { copyOf } from "../work/work.js";
import { gradientCheck } from "./check.js";
import { staleNote } from "./stale.js";

const [stale, shown] = [html("div"), html("div")];

let current = new AbortController();
let edits = 0;
let shownEdits = null;

const ones = ({ dtype, shape }) => encode({ dtype, shape, data: new ARRAYS[dtype](sizeOf({ shape })).fill(1) });

function setStatus(text, isBusy = false) {
  byId("status").textContent = text;
  byId("results").ariaBusy = isBusy;
}

/** The user has asked for the work to be run, so it may reach the service. This is a copy that edits won't touch. */
export async function asked(target = work) {
  clearInputProblems();
  if (target.isForeign) changed(null, Object.assign(target, { isForeign: false }));
  await checkAgain();
  return copyOf(await uploaded(target));
}

async function evaluate(snapshot, signal) {
  const { id, path, target, outputs } = await compile(snapshot, signal);
  setStatus("Running…", true);
  const request = { inputs: await readInputs(snapshot) };
  const call = (route) =>
    within(snapshot.source, () => post(`${path}/${route}`, { ...request, encoding: "base64" }, signal));
  const hasUnknowns = declaredInputs(snapshot.source).some((spec) => canVary(spec) && spec.isDifferentiable);
  const loss = hasUnknowns && outputs.find(isFloat);
  if (loss && (loss !== outputs[0] || loss.shape.length)) {
    request.cotangents = { [loss.name]: await sendable(ones((await call("forward")).outputs[loss.name])) };
  }
  const route = loss ? "gradient" : "forward";
  return { id, path, target, loss, route, request, source: snapshot.source, reply: await call(route) };
}

function draw({ path, loss, request, reply }) {
  const gradients = loss && [
    heading("Gradients", `of ${loss.shape.length ? `sum(${loss.name})` : loss.name}`),
    cards(
      decodeAll(reply.gradients),
      (name) => `∂${name}`,
      (name) => `d_${name}`,
    ),
    gradientCheck(path, request.inputs),
  ];
  show(shown, warnings(reply.warnings), heading("Outputs"), cards(decodeAll(reply.outputs)), gradients);
}

function noteStaleness() {
  const isStale = shownEdits !== null && shownEdits !== edits;
  if (isStale) emit("outdated");
  if (isStale === stale.hasChildNodes()) return;
  show(stale, isStale && staleNote("These results are from before your last change.", "Run again", () => run()));
  if (isStale && byId("results").ariaBusy !== "true") setStatus("");
}

/** It replaces a run that is under way, but leaves jobs alone. Unless `isQuiet`, the results come into view. */
export async function run({ isQuiet = false } = {}) {
  current.abort();
  const { signal } = (current = new AbortController());
  setStatus("Compiling…", true);
  const result = await attempt(byId("run-problem"), async () => {
    const snapshot = await asked();
    const editsThen = edits;
    const result = await evaluate(snapshot, signal).finally(() => signal.throwIfAborted());
    shownEdits = editsThen;
    draw(result);
    return result;
  });
  if (signal.aborted) return;
  setStatus(result ? `Ran in ${brief(result.reply.seconds * 1000, 2)} ms on ${result.target}` : "");
  if (!result) return;
  emit("ran", result);
  noteStaleness();
  if (!isQuiet) bringIntoView(["graph", "adjoint", "kernels", "call"].find(isOpen) ?? "results");
}

export function startResults() {
  show(byId("results"), stale, shown);
  on("opened", () => {
    current.abort();
    shownEdits = null;
    setStatus("");
    noteStaleness();
    show(byId("run-problem"));
    show(shown, hint("Run shows the outputs and their gradient here. Fit estimates the unknowns."));
  });
  on("source typed bound", () => {
    edits++;
    noteStaleness();
  });
  on("key", () => show(byId("run-problem")));
}
