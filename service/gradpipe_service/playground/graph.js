// The stage graph, in rows: a stage stands below all that it reads, and an input just above its first reader.

import { svg } from "./dom.js";

const [NODE_HEIGHT, ROW_HEIGHT, GAP, LETTER_WIDTH] = [40, 84, 22, 8];

function arrange(graph) {
  const nodes = new Map();
  for (const { name, kind, reads } of graph) {
    const sources = reads.map((source) => nodes.get(source)).filter(Boolean);
    const row = Math.max(-1, ...sources.map((source) => source.row)) + 1;
    const node = { name, kind, sources, row, readers: [], width: Math.max(name.length, 6) * LETTER_WIDTH + 24 };
    for (const source of sources) source.readers.push(node);
    nodes.set(name, node);
  }
  const rows = [];
  for (const node of nodes.values()) {
    if (!node.sources.length && node.readers.length) node.row = Math.min(...node.readers.map(({ row }) => row)) - 1;
    (rows[node.row] ??= []).push(node);
  }
  const widthOf = (row) => row.reduce((total, node) => total + node.width + GAP, GAP);
  const width = Math.max(...rows.map(widthOf)) + 4 * GAP;
  rows.forEach((row, number) => {
    let left = (width - widthOf(row)) / 2 + GAP;
    for (const node of row) {
      Object.assign(node, { x: left + node.width / 2, y: number * ROW_HEIGHT + GAP });
      left += node.width + GAP;
    }
  });
  return { nodes: [...nodes.values()], width, height: rows.length * ROW_HEIGHT };
}

function edge(from, to) {
  const [top, bottom] = [from.y + NODE_HEIGHT, to.y];
  // One that skips rows bows outwards, to pass beside them.
  const bow = to.row - from.row > 1 ? (from.x < to.x ? -1 : 1) * (to.width + GAP) : 0;
  const middle = (top + bottom) / 2;
  return svg("path", { d: `M${from.x} ${top}C${from.x + bow} ${middle} ${to.x + bow} ${middle} ${to.x} ${bottom}` });
}

export function stageGraph(graph, outputs) {
  const { nodes, width, height } = arrange(graph);
  return svg(
    "svg",
    { class: "graph", viewBox: `0 0 ${width} ${height}`, width, role: "img" },
    nodes.map((node) => node.sources.map((source) => edge(source, node))),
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
