// The API key's field, which appears once the service asks for a key. The key lasts as long as the browser's tab.

import { byId, show } from "../page/dom.js";
import { Problem, ownProblems, showProblem } from "../page/problems.js";
import { emit } from "../work/session.js";

const STORED = "gradpipe.key";
const MISSING = "This service needs a key. Put yours in the field “API key” at the top of the page.";
const WRONG = "The service doesn't know the key in the field “API key” at the top of the page.";

export const apiKey = () => sessionStorage.getItem(STORED) ?? "";

export function authorization() {
  if (/[^ -~]/.test(apiKey())) throw new Problem({ code: "unauthorized" }); // No header could hold it.
  return apiKey() ? { Authorization: `Bearer ${apiKey()}` } : {};
}

/** Where `error` is shown, if it is for want of a key. */
export function askForKey(error) {
  if (error.code !== "unauthorized") return null;
  error.message = apiKey() ? WRONG : MISSING;
  byId("key-bar").hidden = false;
  showProblem(byId("key-problem"), error);
  return document.querySelector("dialog[open]") ? null : byId("key-bar");
}

export function startKey() {
  byId("key").value = apiKey();
  byId("key-bar").hidden = !apiKey();
  byId("key-bar").onsubmit = (event) => event.preventDefault();
  byId("key").onchange = () => {
    sessionStorage.setItem(STORED, byId("key").value.trim());
    show(byId("key-problem"));
    emit("key");
  };
  ownProblems(askForKey);
}
