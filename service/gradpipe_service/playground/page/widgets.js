// The small pieces that views are made of.

import { html } from "./dom.js";

export const button = (text, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, text);

export const quietButton = (text, label, onclick) => button(text, onclick, { class: "quiet", "aria-label": label });

export const heading = (title, note, ...actions) =>
  html("div", { class: "heading" }, html("h2", {}, title), note && html("small", {}, note), actionRow(actions));

export const actionRow = (...actions) => html("span", { class: "actions" }, actions);

export const hint = (...text) => html("p", { class: "hint" }, text);

export const warnings = (texts = []) => texts.map((text) => html("p", { class: "warning" }, text));

export const field = (label, control) => html("label", { class: "field" }, html("span", {}, label), control);

export const textBox = (label, value, onInput, attributes = {}) =>
  html("input", {
    "aria-label": label,
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: false,
    value: value ?? "",
    oninput: ({ target }) => onInput(target.value),
    ...attributes,
  });

export function checkbox(text, checked, onChange, label = text) {
  const onchange = ({ target }) => onChange(target.checked);
  const box = html("input", { type: "checkbox", "aria-label": label, checked, onchange });
  return html("label", { class: "check" }, box, text);
}

/** `options` are pairs of a value and its text. */
export const choice = (label, options, value, onChange) =>
  html(
    "select",
    { "aria-label": label, value, onchange: ({ target }) => onChange(target.value) },
    options.map(([value, text]) => html("option", { value }, text)),
  );

/** A region that can be scrolled by keyboard too. */
export const scroller = (label, ...content) =>
  html("div", { class: "scroller", role: "group", "aria-label": label, tabindex: 0 }, content);

/** The first cell of each row is its header. */
export function table(label, columns, rows) {
  const header = columns.map((text) => html("th", { scope: "col" }, text));
  const row = ([name, ...cells]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      cells.map((cell) => html("td", {}, cell)),
    );
  const parts = [html("thead", {}, html("tr", {}, header)), html("tbody", {}, rows.map(row))];
  return scroller(label, html("table", { "aria-label": label }, parts));
}

export function copyButton(label, source) {
  const copy = button("Copy", null, { "aria-label": label });
  copy.onclick = async () => {
    if (source.select) source.select();
    else getSelection().selectAllChildren(source);
    await navigator.clipboard?.writeText(source.value ?? source.textContent); // Plain HTTP has none, except on localhost.
    copy.textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C";
  };
  return copy;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const when = (milliseconds) =>
  new Date(milliseconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
