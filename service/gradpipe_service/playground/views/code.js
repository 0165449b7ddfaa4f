// The adjoint and the kernels of the pipeline that ran last.

import { byId, html, show } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { attempt, problemSlot } from "../page/problems.js";
import { isOpen } from "../page/tabs.js";
import { heading, hint, scroller } from "../page/widgets.js";
import { get } from "../service/api.js";
import { on, work } from "../work/session.js";
import { run } from "./results.js";
import { staleNote } from "./stale.js";

const listing = (label, code) => scroller(label, html("pre", {}, code));

const VIEWS = {
  adjoint: ({ adjoint }) => [
    heading(
      "Adjoint",
      "the gradient, as derived",
      downloadButton("adjoint.txt", () => adjoint),
    ),
    listing("Adjoint's code", adjoint),
  ],
  kernels: ({ kernels }) => {
    const text = () => kernels.map(({ name, code }) => `# ${name}\n${code}\n`).join("\n");
    const each = ({ name, stages, code }) => [html("h3", {}, `${name}: ${stages.join(", ")}`), listing(name, code)];
    return [heading("Kernels", "after fusion", downloadButton("kernels.txt", text)), kernels.map(each)];
  },
};

/** The explanation is fetched only once its tab is open, since it takes the service about as long as a compile. */
function startView(view) {
  const [stale, shown, problem] = [html("div"), html("div"), problemSlot()];
  let [last, drawn] = [null, null];

  async function refresh() {
    const isStale = last && last.source !== work.source;
    show(stale, isStale && staleNote("This code is that of an earlier pipeline.", "Run again", () => run()));
    if (!last) return show(shown, hint("Run the pipeline to see its code."));
    if (!isOpen(view) || drawn === last.path) return;
    const path = (drawn = last.path);
    show(shown, hint("Fetching the code…"));
    const explanation = await attempt(problem, () => get(`${path}/explain`));
    if (path !== drawn) return;
    show(shown, explanation && VIEWS[view](explanation));
    if (!explanation) drawn = null;
  }

  show(byId(view), stale, problem, shown);
  on("opened", () => ([last, drawn] = [null, null]));
  on("ran", (result) => (last = result));
  on("opened ran source tab", refresh);
}

export const startCode = () => Object.keys(VIEWS).forEach(startView);
