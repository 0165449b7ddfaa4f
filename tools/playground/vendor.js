// Bundles the playground's libraries, with their licences, into the folder given: node vendor.js FOLDER

import { copyFileSync, mkdirSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { build } from "esbuild";

/** By bundle and package, the names that the page imports. */
const BUNDLES = {
  codemirror: {
    "@codemirror/autocomplete": "autocompletion, closeBrackets, closeBracketsKeymap",
    "@codemirror/commands": "defaultKeymap, history, historyKeymap",
    "@codemirror/lang-json": "json",
    "@codemirror/language": "HighlightStyle, bracketMatching, indentOnInput, syntaxHighlighting, syntaxTree",
    "@codemirror/lint": "setDiagnostics",
    "@codemirror/search": "searchKeymap",
    "@codemirror/state": "EditorState",
    "@codemirror/view": "Decoration, EditorView, highlightSpecialChars, keymap, lineNumbers",
    "@lezer/highlight": "tags",
  },
  dagre: { "@dagrejs/dagre": "Graph, layout" },
  "idb-keyval": { "idb-keyval": "createStore, del, get, set, update, values" },
  "jsonc-parser": { "jsonc-parser": "findNodeAtLocation, getLocation, parse, parseTree, printParseErrorCode, visit" },
  "lossless-json": { "lossless-json": "isLosslessNumber, parse, stringify" },
  uplot: { uplot: "default" },
};
const NOTICE = "Third-party code, bundled by `make playground`. Don't edit it. Its licences are in LICENSES.txt.";

const here = import.meta.dirname;
const folder = resolve(process.argv[2]);
const home = (name) => join(here, "node_modules", name);
const manifest = (name) => JSON.parse(readFileSync(join(home(name), "package.json")));

async function bundle(name, packages) {
  const lines = Object.entries(packages).map(([from, names]) => `export { ${names} } from "${from}";`);
  await build({
    stdin: { contents: lines.join("\n"), resolveDir: here },
    outfile: join(folder, `${name}.js`),
    banner: { js: `// ${NOTICE}` },
    bundle: true,
    minify: true,
    format: "esm",
    mainFields: ["module", "main"],
    legalComments: "none",
  });
}

function licence(name) {
  const file = readdirSync(home(name)).find((file) => /^licen[cs]e/i.test(file));
  return `== ${name} ${manifest(name).version} ==\n\n${readFileSync(join(home(name), file), "utf8").trim()}\n`;
}

const packages = new Set(Object.values(BUNDLES).flatMap(Object.keys));
for (const name of packages) for (const needed in manifest(name).dependencies) packages.add(needed);

mkdirSync(folder, { recursive: true });
for (const file of readdirSync(folder)) rmSync(join(folder, file));
await Promise.all(Object.entries(BUNDLES).map((entry) => bundle(...entry)));
copyFileSync(join(home("uplot"), "dist/uPlot.min.css"), join(folder, "uplot.css"));
writeFileSync(join(folder, "LICENSES.txt"), [...packages].sort().map(licence).join("\n").replaceAll("\r", ""));
writeFileSync(join(folder, "README.md"), `${NOTICE}\n`);
