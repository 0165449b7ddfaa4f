// The work on the screen, and the events by which the page's parts follow it.
//
//   opened   other work is shown          source    the pipeline's text changed
//   typed    an input's text changed      bound     a file or a column was bound or dropped
//   edited   any change to keep           declared  the pipeline's inputs changed
//   checked  the text has been checked    key, tab  the API key or the open tab changed
//   ran      a run has its results        outdated  those are no longer of the work as it is
//   saved    the browser has kept an edit

export let work;

const bus = new EventTarget();

export const emit = (name, detail) => bus.dispatchEvent(new CustomEvent(name, { detail }));

/** `names` are separated by blanks. */
export function on(names, listener) {
  for (const name of names.split(" ")) bus.addEventListener(name, ({ detail }) => listener(detail));
}

export function open(next) {
  work = next;
  emit("opened");
}

/** Announces a change. An upload may end after its work has left the screen, so that can be named. */
export function changed(what, target = work) {
  emit("edited", target);
  if (what && target === work) emit(what);
}
