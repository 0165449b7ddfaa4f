// Every node of the page is built here. Strings become text nodes, so a name or an error can never be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

export const show = (id, ...children) => byId(id).replaceChildren(...html("div", {}, children).childNodes);

export const heading = (title, note) => html("h2", {}, title, note && html("small", {}, note));

export const hint = (text) => html("p", { class: "hint" }, text);
