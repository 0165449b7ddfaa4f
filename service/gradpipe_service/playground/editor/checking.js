// Checks the pipeline as it is typed, and shows its faults at their places.

import { byId, html, show } from "../page/dom.js";
import { attempt, ownProblems, showProblem } from "../page/problems.js";
import { button, counted } from "../page/widgets.js";
import { post } from "../service/api.js";
import { askForKey } from "../service/key.js";
import { emit, on, work } from "../work/session.js";
import { goTo, mark, placeOf, replaceText, scrollTo } from "./editor.js";
import { locate, requireJson } from "./syntax.js";
import { tidy } from "./tidy.js";

const PAUSE_MILLISECONDS = 300;
const IN_PIPELINE = /^\/(inputs(\/\d|$)|stages|outputs|params|estimates|functions|blocks)/;

/** `{source, outputs, graph}` of the last text of this work that had no fault. */
export let outline = null;

let timer;
let underWay = null;

function spanOf({ code, span, pointer, column, source }) {
  if (source !== work.source) return null;
  const isInside = code === "invalid_pipeline" || IN_PIPELINE.test(pointer);
  return span ?? (pointer && isInside ? locate(source, pointer, column) : null);
}

function showFault(error, span) {
  mark(span && { ...span, message: error.message });
  show(byId("verdict"));
  return showProblem(byId("source-problem"), error, span && button(placeOf(span), () => goTo(span), { class: "link" }));
}

function showVerdict(text) {
  mark(null);
  show(byId("source-problem"));
  show(byId("verdict"), text);
}

function showOutline() {
  const stages = outline.graph.filter(({ kind }) => kind !== "input");
  showVerdict([html("span", { class: "good" }, "✓ "), counted(stages.length, "stage")]);
}

async function checkOnce(source) {
  try {
    requireJson(source);
    if (work.isForeign) return showVerdict("Not checked yet");
    const reply = await post("playground/outline", source);
    if (source !== work.source) return;
    outline = { ...reply, source };
    showOutline();
  } catch (error) {
    if (askForKey(error)) showVerdict("Not checked yet");
    else if (source === work.source) showFault(error, spanOf(Object.assign(error, { source })));
  }
}

async function checkUntilCurrent() {
  for (let checked, source, isForeign; checked !== work || source !== work.source || isForeign !== work.isForeign;) {
    [checked, { source, isForeign }] = [work, work];
    await checkOnce(source);
  }
  emit("checked");
}

/** One at a time, so that quick typing doesn't queue up work on the service. */
function check() {
  clearTimeout(timer);
  return (underWay ??= checkUntilCurrent().finally(() => (underWay = null)));
}

/** Leaves no check to come. It also takes away a fault that a run found, which other inputs may mend. */
export function checkAgain() {
  clearTimeout(timer);
  if (underWay || outline?.source !== work.source) return check();
  showOutline();
}

export function startChecking() {
  on("opened", () => {
    outline = null;
    showVerdict(null);
    check();
  });
  on("source", () => {
    clearTimeout(timer);
    show(byId("verdict"));
    timer = setTimeout(check, PAUSE_MILLISECONDS);
  });
  on("key", () => work && check());
  ownProblems((error) => {
    const span = spanOf(error);
    if (span) scrollTo(span);
    return span && showFault(error, span);
  });
  byId("tidy").onclick = () =>
    attempt(byId("source-problem"), () => {
      requireJson(work.source);
      replaceText(tidy(work.source));
    });
}
