// The stage graph, laid out by dagre. It keeps its size, and scrolls.

import { outline } from "../editor/checking.js";
import { byId, html, show, svg } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { isOpen } from "../page/tabs.js";
import { heading, hint, scroller, table } from "../page/widgets.js";
import { colour } from "../plots/axes.js";
import { Graph, layout } from "../vendor/dagre.js";
import { on, work } from "../work/session.js";
import { staleNote } from "./stale.js";

const [NODE_HEIGHT, LETTER_WIDTH, MOST_NODES] = [42, 8, 600];

const [stale, shown] = [html("div"), html("div")];
let drawn;

function laidOut({ graph, outputs }) {
  const network = new Graph().setGraph({ ranksep: 34, nodesep: 18, edgesep: 12, marginx: 8, marginy: 8 });
  // Nodes go by number, since dagre keeps them in plain objects, where a name such as `constructor` is taken.
  const ids = new Map(graph.map(({ name }, position) => [name, String(position)]));
  for (const { name, kind, reads } of graph) {
    const isOutput = outputs.some((output) => output.name === name);
    const note = isOutput ? `${kind}, output` : kind;
    const width = Math.max(name.length, note.length * 0.85) * LETTER_WIDTH + 24;
    network.setNode(ids.get(name), { name, kind, note, isOutput, width, height: NODE_HEIGHT });
    for (const read of reads) network.setEdge(ids.get(read), ids.get(name), { title: `${read} → ${name}` });
  }
  layout(network);
  return network;
}

// Colours and fonts are attributes, so that the downloaded file has them too.

function edge({ points, title }) {
  const [first, ...rest] = points;
  const middle = (a, b) => `${(a.x + b.x) / 2} ${(a.y + b.y) / 2}`;
  const bends = rest.slice(0, -1).map((point, i) => `Q${point.x} ${point.y} ${middle(point, rest[i + 1])}`);
  const d = `M${first.x} ${first.y}${bends.join("")}L${rest.at(-1).x} ${rest.at(-1).y}`;
  return svg(
    "path",
    { d, fill: "none", stroke: colour("faint"), "marker-end": "url(#arrow)" },
    svg("title", {}, title),
  );
}

function node({ name, kind, note, isOutput, x, y, width, height }) {
  const fill = colour(isOutput ? "accent-wash" : kind === "input" ? "page" : "panel");
  const stroke = colour(isOutput ? "accent" : "edge");
  return svg(
    "g",
    { transform: `translate(${x} ${y})`, "text-anchor": "middle" },
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: kind === "input" ? 20 : 7, fill, stroke }),
    svg("text", { y: -2, fill: colour("text"), "font-size": 13, "font-family": colour("mono") }, name),
    svg("text", { y: 13, fill: colour("faint"), "font-size": 11, "font-family": "system-ui, sans-serif" }, note),
  );
}

function drawing(network) {
  const { width, height } = network.graph();
  const tip = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" };
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": "The stage graph. The list below says the same." },
    svg("marker", tip, svg("path", { d: "M0 0L8 4L0 8z", fill: colour("faint") })),
    network.edges().map((each) => edge(network.edge(each))),
    network.nodes().map((id) => node(network.node(id))),
  );
}

function draw() {
  const rows = outline.graph.map(({ name, kind, reads }) => [name, kind, reads.join(", ")]);
  const list = table("Stages", ["name", "kind", "reads"], rows);
  if (rows.length > MOST_NODES) return [heading("Stages", "too many to draw"), list];
  const picture = drawing(laidOut(outline));
  const save = downloadButton("graph.svg", () => new XMLSerializer().serializeToString(picture));
  const details = html("details", {}, html("summary", {}, "As a list"), list);
  return [heading("Stages", "and what each reads", save), scroller("Stage graph", picture), details];
}

function refresh() {
  if (!isOpen("graph")) return;
  const isStale = outline && outline.source !== work.source;
  show(stale, isStale && staleNote("This is the graph of an earlier text. It follows once the pipeline compiles."));
  if (outline !== drawn) show(shown, outline ? draw() : hint("The graph appears once the pipeline compiles."));
  drawn = outline;
}

export function startGraph() {
  show(byId("graph"), stale, shown);
  on("opened source checked tab", refresh);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => refresh((drawn = undefined));
}
