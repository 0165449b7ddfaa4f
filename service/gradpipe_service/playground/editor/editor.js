// CodeMirror, holding the work's pipeline.

import { byId } from "../page/dom.js";
import * as cm from "../vendor/codemirror.js";
import { changed, on, work } from "../work/session.js";
import { colours } from "./colours.js";
import { complete } from "./completion.js";

const extensions = [
  cm.lineNumbers(),
  cm.highlightSpecialChars(),
  cm.history(),
  cm.indentOnInput(),
  cm.bracketMatching(),
  cm.closeBrackets(),
  cm.json(),
  colours,
  cm.autocompletion({ override: [complete], icons: false }),
  cm.keymap.of([
    { key: "Mod-Enter", run: () => true }, // It runs the pipeline, and must not add a line too.
    ...cm.closeBracketsKeymap,
    ...cm.defaultKeymap,
    ...cm.searchKeymap,
    ...cm.historyKeymap,
  ]),
  // The page opens a dropped file, and CodeMirror would paste its text too.
  cm.EditorView.domEventHandlers({ drop: ({ dataTransfer }) => dataTransfer.files.length > 0 }),
  cm.EditorView.lineWrapping,
  cm.EditorView.contentAttributes.of({ "aria-label": "Pipeline", tabindex: 0 }),
  cm.EditorView.updateListener.of(({ docChanged, state }) => {
    if (!docChanged) return;
    Object.assign(work, { source: state.doc.toString(), isForeign: false });
    changed("source");
  }),
];

const view = new cm.EditorView({ parent: byId("editor") });

/** Underlines `{from, to, message}`, or nothing. */
export function mark(fault) {
  view.dispatch(cm.setDiagnostics(view.state, fault ? [{ ...fault, severity: "error" }] : []));
}

export function placeOf({ from }) {
  const line = view.state.doc.lineAt(from);
  return `Line ${line.number}, column ${from - line.from + 1}`;
}

export const scrollTo = ({ from }) => view.dispatch({ effects: cm.EditorView.scrollIntoView(from) });

export function goTo({ from }) {
  view.dispatch({ selection: { anchor: from }, scrollIntoView: true });
  view.focus();
}

/** It can be undone. */
export const replaceText = (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } });

export function startEditor() {
  on("opened", () => {
    view.setState(cm.EditorState.create({ doc: work.source, extensions }));
    work.source = view.state.doc.toString(); // With the editor's line ends, so that places in both agree.
    byId("source").scrollTop = 0;
  });
}
