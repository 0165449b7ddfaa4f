// The stage graph, in rows: a stage stands below all that it reads, and an input just above its first reader.

import { svg } from "./dom.js";

const [NODE_HEIGHT, ROW_HEIGHT, GAP, LETTER_WIDTH] = [40, 92, 24, 8];

function rankedNodes(graph) {
  const nodes = new Map();
  for (const { name, kind, reads } of graph) {
    const sources = reads.map((source) => nodes.get(source)).filter(Boolean);
    const row = Math.max(-1, ...sources.map((source) => source.row)) + 1;
    const node = { name, kind, sources, row, readers: [], width: Math.max(name.length, 8) * LETTER_WIDTH + 24 };
    for (const source of sources) source.readers.push(node);
    nodes.set(name, node);
  }
  for (const node of nodes.values()) {
    if (!node.sources.length && node.readers.length) node.row = Math.min(...node.readers.map(({ row }) => row)) - 1;
  }
  return [...nodes.values()];
}

/** Edges between neighbouring rows. A longer one passes through waypoints, so that it never runs behind a stage. */
function route(nodes) {
  const [waypoints, edges] = [[], []];
  for (const node of nodes) {
    const trail = [node];
    for (const reader of node.readers) {
      while (node.row + trail.length < reader.row) {
        waypoints.push({ row: node.row + trail.length, width: 0 });
        edges.push([trail.at(-1), waypoints.at(-1)]);
        trail.push(waypoints.at(-1));
      }
      edges.push([trail[reader.row - node.row - 1], reader]);
    }
  }
  return { waypoints, edges };
}

/** Centres each row on 0, and sorts it by the mean place of its neighbours, up and down, to undo crossings. */
function place(nodes, edges) {
  const rows = [];
  const neighbours = new Map(nodes.map((node) => [node, []]));
  for (const node of nodes) (rows[node.row] ??= []).push(node);
  for (const [from, to] of edges) {
    neighbours.get(from).push(to);
    neighbours.get(to).push(from);
  }
  const spread = (row) => {
    let left = -row.reduce((total, node) => total + node.width + GAP, -GAP) / 2;
    for (const node of row) {
      Object.assign(node, { x: left + node.width / 2, y: node.row * ROW_HEIGHT + GAP });
      left += node.width + GAP;
    }
  };
  const pull = (node) => neighbours.get(node).reduce((mean, { x }, _, all) => mean + x / all.length, 0);
  rows.forEach(spread);
  for (const row of [...rows, ...rows.toReversed(), ...rows]) spread(row.sort((a, b) => pull(a) - pull(b)));
  return { width: 2 * Math.max(...nodes.map(({ x, width }) => x + width / 2 + GAP)), height: rows.length * ROW_HEIGHT };
}

function edge([from, to]) {
  const top = from.y + NODE_HEIGHT;
  const middle = (top + to.y) / 2;
  const through = to.width ? "" : `v${NODE_HEIGHT}`;
  return svg("path", { d: `M${from.x} ${top}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}${through}` });
}

export function stageGraph(graph, outputs) {
  const nodes = rankedNodes(graph);
  const { waypoints, edges } = route(nodes);
  const { width, height } = place([...nodes, ...waypoints], edges);
  return svg(
    "svg",
    { class: "graph", viewBox: `${-width / 2} 0 ${width} ${height}`, width, role: "img" },
    edges.map(edge),
    nodes.map(({ name, kind, x, y, width }) =>
      svg(
        "g",
        { class: outputs.includes(name) ? "output" : kind, transform: `translate(${x} ${y})` },
        svg("rect", { x: -width / 2, width, height: NODE_HEIGHT, rx: 8 }),
        svg("text", { y: 18 }, name),
        svg("text", { y: 32, class: "kind" }, outputs.includes(name) ? `${kind}, output` : kind),
      ),
    ),
  );
}
