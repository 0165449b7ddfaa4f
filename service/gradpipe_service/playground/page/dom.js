// Every node of the page is built here. Strings become text nodes, so a name or an error can never be markup.

const PROPERTIES = /^(on.+|value|checked|selected)$/;
const CONTROLS = "a, button, input, select, textarea, summary, [tabindex]";

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  element.append(...nodes(children));
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (PROPERTIES.test(name)) element[name] = value;
    else element.setAttribute(name, value);
  }
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

/** Replaces the children. Focus goes to the new control of the same name, or failing that to `parent`. */
export function show(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent !== focused && parent.contains(focused);
  parent.replaceChildren(...nodes(children));
  if (!hadFocus) return;
  const nameOf = (control) => control.dataset.key ?? control.ariaLabel ?? control.textContent;
  const heir = [...parent.querySelectorAll(CONTROLS)].find((control) => nameOf(control) === nameOf(focused));
  if (!heir && !parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  (heir ?? parent).focus({ preventScroll: true });
}

/** Calls `action` once, when `element` first comes near the screen. */
export function whenSeen(element, action) {
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      action();
    },
    { rootMargin: "200px" },
  );
  observer.observe(element);
}
