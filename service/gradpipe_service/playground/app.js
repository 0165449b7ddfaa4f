// Joins the editor, the inputs and the views.

import { Problem, get, post } from "./api.js";
import { byId, heading, hint, html, show } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { stageGraph } from "./graph.js";
import { Inputs } from "./inputs.js";
import { minimize } from "./job.js";
import { cards } from "./plots.js";
import { snippets } from "./snippets.js";
import { locate, locateSyntaxError } from "./source.js";
import { formatNumber, fromNested, isFloat, toNested } from "./tensors.js";

const editor = new Editor(byId("editor"));
const inputs = new Inputs(report);
const tabs = [...document.querySelectorAll("[role=tab]")];
let current = new AbortController();

function openTab(id) {
  for (const tab of tabs) {
    const panel = byId(tab.getAttribute("aria-controls"));
    panel.hidden = panel.id !== id;
    tab.ariaSelected = !panel.hidden;
  }
}

function report(error) {
  const { code, message, pointer, column } = error;
  // Runs point at /inputs/NAME, and the pipeline's own inputs are numbered.
  const inRequest = /^\/(inputs\/\D|cotangents)/.test(pointer);
  editor.mark(error.span ?? (pointer && !inRequest ? locate(editor.text, pointer, column) : null));
  inputs.mark(pointer);
  const place = pointer && `${pointer}${column ? `, column ${column}` : ""}`;
  show("problem", html("strong", {}, code ?? "error"), place && html("code", {}, place), html("p", {}, message));
  byId("problem").hidden = false;
  byId("status").textContent = "";
  if (code === "unauthorized") byId("key").focus();
}

/** Runs `action` in place of whatever is under way, and shows what goes wrong. */
async function attempt(action) {
  current.abort();
  const { signal } = (current = new AbortController());
  byId("problem").hidden = true;
  byId("views").ariaBusy = true;
  editor.mark(null);
  inputs.mark(null);
  try {
    await action(signal);
  } catch (error) {
    if (!signal.aborted) report(error);
  }
  if (!signal.aborted) byId("views").ariaBusy = false;
}

function parsePipeline() {
  try {
    return JSON.parse(editor.text);
  } catch (error) {
    const problem = new Problem({ code: "invalid_pipeline", detail: `This is not JSON. ${error.message}` });
    throw Object.assign(problem, { span: locateSyntaxError(editor.text, error) });
  }
}

function declareInputs() {
  try {
    inputs.declare(JSON.parse(editor.text).inputs ?? []);
  } catch {
    // Half-typed text keeps the fields that it had; a run reports the fault.
  }
}

async function compile(signal) {
  const [source, pipeline] = [editor.text, parsePipeline()];
  declareInputs();
  byId("status").textContent = "Compiling…";
  const compiled = await post("v1/pipelines", source, signal);
  const differentiable = compiled.inputs.some(
    (spec, i) => isFloat(spec) && pipeline.inputs[i].differentiable !== false,
  );
  return { ...compiled, source, differentiable, path: `v1/pipelines/${compiled.id}` };
}

/** Runs the gradient of the first float output, summed if it is not a scalar; or just the pipeline, if it has none. */
async function run(signal) {
  const { id, path, source, inputs: specs, outputs, differentiable, target } = await compile(signal);
  byId("status").textContent = "Running…";
  const request = { inputs: inputs.read() };
  const call = (route) => post(`${path}/${route}`, { ...request, encoding: "data" }, signal);
  const loss = differentiable && outputs.find(isFloat);
  if (loss && (loss !== outputs[0] || loss.shape.length)) {
    const { shape, data } = (await call("forward")).outputs[loss.name];
    request.cotangents = { [loss.name]: data.length ? toNested({ shape, data: data.map(() => 1) }) : { shape, data } };
  }
  const route = loss ? "gradient" : "forward";
  const result = await call(route);
  const lists = specs.filter(({ name }) => Array.isArray(request.inputs[name]));
  show(
    "results",
    result.warnings.map((warning) => html("p", { class: "warning" }, warning)),
    heading("Outputs"),
    cards(result.outputs),
    loss ? heading("Gradients", `of ${loss.shape.length ? `sum(${loss.name})` : loss.name}`) : null,
    loss ? cards(result.gradients, (name) => `∂${name}`) : null,
    lists.length ? heading("Inputs") : null,
    cards(Object.fromEntries(lists.map(({ name, dtype }) => [name, fromNested(request.inputs[name], dtype)]))),
  );
  show("call", snippets({ source, id, route, request }));
  await explain(path, outputs, signal);
  byId("status").textContent = `Ran in ${formatNumber(result.seconds * 1000, 2)} ms on ${target}`;
}

async function explain(path, outputs, signal) {
  const { graph, adjoint, kernels } = await get(`${path}/explain`, signal);
  show(
    "graph",
    stageGraph(
      graph,
      outputs.map(({ name }) => name),
    ),
  );
  show("adjoint", heading("Adjoint", "the gradient, as derived"), html("pre", {}, adjoint));
  show(
    "kernels",
    kernels.map(({ name, stages, code }) => [heading(name, stages.join(", ")), html("pre", {}, code)]),
  );
}

async function fit(signal) {
  const { path } = await compile(signal);
  byId("status").textContent = "Minimizing…";
  openTab("job");
  await minimize(path, inputs.read(), adopt, signal);
  byId("status").textContent = "";
}

function adopt(solution) {
  inputs.fill(solution);
  start();
}

async function loadExample(signal) {
  const name = byId("example").value;
  editor.text = await (await fetch(`static/pipelines/${name}.json`, { signal })).text();
  inputs.clear();
  inputs.fill(EXAMPLES.get(name).inputs());
  show("job", hint("Minimize lowers the first output, and shows its loss here as it falls."));
  await run(signal);
}

function start() {
  if (!byId("job").hidden) openTab("results");
  attempt(run);
}

show(
  "example",
  [...EXAMPLES].map(([value, { title }]) => html("option", { value }, title)),
);
for (const tab of tabs) tab.onclick = () => openTab(tab.getAttribute("aria-controls"));
byId("example").onchange = () => attempt(loadExample);
byId("editor").oninput = declareInputs;
byId("run").onclick = byId("key").onchange = start;
byId("minimize").onclick = () => attempt(fit);
document.onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) start();
};
openTab("results");
attempt(loadExample);
