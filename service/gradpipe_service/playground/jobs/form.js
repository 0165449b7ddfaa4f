// The settings of a fit or a sample, and the button that starts it.

import { declaredInputs } from "../data/declared.js";
import { canVary, unknownsOf } from "../data/values.js";
import { outline } from "../editor/checking.js";
import { byId, html, show } from "../page/dom.js";
import { attempt, problemSlot } from "../page/problems.js";
import { bringIntoView } from "../page/tabs.js";
import { checkbox, choice, field, heading, hint, textBox } from "../page/widgets.js";
import { post } from "../service/api.js";
import { compile, within } from "../service/compiling.js";
import { asked } from "../views/results.js";
import { changed, on, work } from "../work/session.js";
import { entry } from "../work/work.js";
import { addJob } from "./list.js";
import { rememberOrigin } from "./origins.js";
import { METHODS, jobRequest, methodOf, takesConstraints, takesCovariance } from "./request.js";

const [settings, problem] = [html("div"), problemSlot()];
const startButton = html("button", { class: "primary" });

let isStarting = false;
let drawnFor;

function sideBoxes(map, name, path) {
  const box = (side, placeholder) => {
    const onInput = (text) => ((entry(map, name)[side] = text), changed());
    const attributes = { placeholder, "data-pointer": `/${path}/${name}/${side}` };
    return textBox(
      `${side === "lower" ? "Lower" : "Upper"} bound of ${name}`,
      map.get(name)?.[side],
      onInput,
      attributes,
    );
  };
  return [box("lower", "-inf"), box("upper", "inf")];
}

const grid = (first, rows) =>
  html(
    "div",
    { class: "bounds" },
    [first, "lower bound", "upper bound"].map((text) => html("small", {}, text)),
    rows,
  );

function unknowns() {
  const specs = declaredInputs(work.source).filter(canVary);
  const varied = unknownsOf(work, specs);
  const row = (spec) => {
    const onChange = (varies) => ((entry(work.unknowns, spec.name).varies = varies), changed(), draw());
    const boxes = varied.includes(spec)
      ? sideBoxes(work.unknowns, spec.name, "bounds")
      : html("small", { class: "held" }, "held as given");
    return [checkbox(spec.name, varied.includes(spec), onChange, `Vary ${spec.name}`), boxes];
  };
  return [heading("Unknowns", "each starts from its value under Inputs"), grid("vary", specs.map(row))];
}

function constraints() {
  const row = ({ name }) => [html("span", { class: "name" }, name), sideBoxes(work.constraints, name, "constraints")];
  const rows = outline?.outputs.slice(1).map(row) ?? [];
  const open = [...work.constraints.values()].some(({ lower, upper }) => lower || upper) ? "" : null;
  return (
    rows.length > 0 &&
    html("details", { open }, html("summary", {}, "Constraints on other outputs"), grid("output", rows))
  );
}

function options(method) {
  const set = (option, text) => (text ? work.options.set(option, text) : work.options.delete(option), changed());
  const box = ([option, placeholder]) => {
    const attributes = { placeholder, "data-pointer": `/${option}` };
    return field(
      option,
      textBox(option, work.options.get(option), (text) => set(option, text), attributes),
    );
  };
  const errors = "covariance: error bars, if the loss is a negative log likelihood";
  return [
    heading("Options"),
    html("div", { class: "options" }, Object.entries(METHODS.get(method).options).map(box)),
    takesCovariance(method) &&
      checkbox(errors, work.options.has("covariance"), (isOn) => set("covariance", isOn && "true")),
  ];
}

function draw() {
  const method = methodOf(work, outline?.outputs);
  const methods = [...METHODS].map(([name, { title }]) => [name, title]);
  const isOpenEnded = !outline && !METHODS.has(work.method);
  if (isOpenEnded) methods.unshift(["", "As the first output suggests"]);
  const first = outline ? html("code", {}, outline.outputs[0].name) : null;
  show(
    settings,
    heading("Method"),
    choice("Method", methods, isOpenEnded ? "" : method, (chosen) => ((work.method = chosen), changed(), draw())),
    !isOpenEnded && hint("It takes the first output", first && [", ", first, ","], ` as ${METHODS.get(method).needs}.`),
    unknowns(),
    takesConstraints(method) && constraints(),
    options(method),
  );
  drawnFor = JSON.stringify(outline?.outputs);
  labelButton();
}

function labelButton() {
  const ready = work.method === "nuts" ? "Start sampling" : "Start the fit";
  Object.assign(startButton, { textContent: isStarting ? "Starting…" : ready, ariaDisabled: isStarting });
}

function markField(pointer) {
  for (const box of settings.querySelectorAll("[data-pointer]")) {
    const own = box.dataset.pointer;
    box.ariaInvalid = Boolean(pointer) && (`${own}/`.startsWith(`${pointer}/`) || pointer.startsWith(`${own}/`));
  }
}

async function start() {
  const owner = work;
  const snapshot = await asked(owner);
  const { path, outputs } = await compile(snapshot);
  const { route, request } = await jobRequest(snapshot, outputs);
  const job = await within(snapshot.source, () => post(`${path}/${route}`, request));
  changed(null, owner); // An example becomes kept work, to come back to.
  await rememberOrigin(job.id, snapshot, owner.id).finally(() => addJob(job));
  bringIntoView("jobs");
}

async function onsubmit(event) {
  event.preventDefault();
  if (isStarting) return;
  isStarting = true;
  markField(null);
  labelButton();
  await attempt(problem, () => start().catch((error) => (markField(error.pointer), Promise.reject(error))));
  isStarting = false;
  labelButton();
}

export function startForm() {
  show(byId("fit"), html("form", { onsubmit }, settings, problem, html("p", {}, startButton)));
  on("opened", () => show(problem));
  on("opened declared bound", draw);
  on("checked", () => drawnFor !== JSON.stringify(outline?.outputs) && draw());
}
