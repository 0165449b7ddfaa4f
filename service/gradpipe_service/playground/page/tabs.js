// The tabs of the views. The open one outlasts a reload.

import { emit } from "../work/session.js";
import { byId } from "./dom.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const viewOf = (tab) => tab.getAttribute("aria-controls");

export const isOpen = (view) => !byId(view).hidden;

export function openTab(view) {
  for (const tab of tabs) {
    const isChosen = viewOf(tab) === view;
    byId(viewOf(tab)).hidden = !isChosen;
    Object.assign(tab, { ariaSelected: isChosen, tabIndex: isChosen ? 0 : -1 });
  }
  sessionStorage.setItem("gradpipe.tab", view);
  emit("tab");
}

/** On a narrow screen the views lie below the editor. Focus that the change would hide goes to the new tab. */
export function bringIntoView(view) {
  const focusedView = document.activeElement.closest("[role=tabpanel]");
  openTab(view);
  if (focusedView?.hidden) tabs.find((tab) => viewOf(tab) === view).focus({ preventScroll: true });
  const { top } = byId("views").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("views").scrollIntoView();
}

export function startTabs() {
  for (const [position, tab] of tabs.entries()) {
    tab.onclick = () => openTab(viewOf(tab));
    tab.onkeydown = (event) => {
      const next = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined || event.altKey) return;
      event.preventDefault();
      tabs.at(next % tabs.length).focus();
      document.activeElement.click();
    };
  }
  openTab(tabs.map(viewOf).find((view) => view === sessionStorage.getItem("gradpipe.tab")) ?? "results");
}
