// Starts each part of the page. They meet in `work/session.js`.

import { startInputs } from "./data/inputs.js";
import { startTable } from "./data/table.js";
import { startChecking } from "./editor/checking.js";
import { startEditor } from "./editor/editor.js";
import { startForm } from "./jobs/form.js";
import { startJobs } from "./jobs/list.js";
import { byId } from "./page/dom.js";
import { attempt } from "./page/problems.js";
import { startTabs } from "./page/tabs.js";
import { startKey } from "./service/key.js";
import { startCode } from "./views/code.js";
import { startGraph } from "./views/graph.js";
import { run, startResults } from "./views/results.js";
import { startSnippets } from "./views/snippets.js";
import { startAddress } from "./work/address.js";
import { startHeader } from "./work/header.js";
import { startLibrary } from "./work/library.js";

startTabs();
startKey();
startHeader();
startEditor();
startInputs();
startTable();
startChecking();
startResults();
startForm();
startGraph();
startCode();
startSnippets();
await attempt(byId("page-problem"), startLibrary);
await startAddress(() => run({ isQuiet: true }));
startJobs();

byId("run").onclick = () => run();
addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && !document.querySelector("dialog")) run({ isQuiet: true });
});
document.body.inert = false;
