// The header: the work's title, and what can be done with the work as a whole.

import { byId, show } from "../page/dom.js";
import { onDrop } from "../page/files.js";
import { attempt } from "../page/problems.js";
import { adopt } from "./address.js";
import { chooseWork, workInFile } from "./opening.js";
import { changed, on, work } from "./session.js";
import { publishModel, saveFile, shareLink } from "./sharing.js";

function draw() {
  if (byId("title").value !== work.title) byId("title").value = work.title;
  document.title = `${work.title || "Untitled"} · gradpipe playground`;
  byId("foreign").hidden = !work.isForeign;
}

export function startHeader() {
  const problem = byId("page-problem");
  byId("title").oninput = () => changed(null, Object.assign(work, { title: byId("title").value }));
  byId("open").onclick = chooseWork;
  byId("save").onclick = () => attempt(problem, saveFile);
  byId("share").onclick = shareLink;
  byId("publish").onclick = publishModel;
  onDrop(document.body, (file) => attempt(problem, async () => adopt(await workInFile(file))));
  on("opened", draw);
  on("edited saved", (which) => which === work && draw());
  on("key", () => show(problem));
}
