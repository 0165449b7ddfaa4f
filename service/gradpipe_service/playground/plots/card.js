// A tensor on a card: as a plot, a picture or numbers, with its downloads.

import { html, show, whenSeen } from "../page/dom.js";
import { downloadButton } from "../page/files.js";
import { actionRow, choice, hint, scroller } from "../page/widgets.js";
import { toCsv, toNpy } from "../tensors/formats.js";
import { elementText } from "../tensors/numbers.js";
import { describe, elementName, isComplex, magnitudes, part, sizeOf, squeezed, strided } from "../tensors/tensor.js";
import { chart } from "./chart.js";
import { isColour, picture, planarPicture } from "./image.js";

const [FEW, MOST_LINES, MOST_ROWS, MOST_COLUMNS] = [6, 6, 200, 24];

function numbers(name, tensor) {
  const [rows, columns = 1] = tensor.shape;
  const upTo = (count, most, make) => Array.from({ length: Math.min(count, most) }, (_, i) => make(i));
  const index = (scope) => (i) => html("th", { scope }, String(i));
  const cell = (i) => (j) => html("td", {}, elementText(tensor, i * columns + j));
  const row = (i) => html("tr", {}, index("row")(i), upTo(columns, MOST_COLUMNS, cell(i)));
  const header = tensor.shape.length > 1 && html("tr", {}, html("td"), upTo(columns, MOST_COLUMNS, index("col")));
  const body = html("tbody", {}, upTo(rows, MOST_ROWS, row));
  return [
    scroller(`Numbers of ${name}`, html("table", {}, header && html("thead", {}, header), body)),
    (rows > MOST_ROWS || columns > MOST_COLUMNS) && hint("These are the first. A download has them all."),
  ];
}

function lines(name, tensor) {
  const values = isComplex(tensor) && tensor.shape.length === 1 ? tensor.data : magnitudes(tensor);
  const count = values.length / tensor.shape[0];
  const label = (k) => {
    if (tensor.shape.length === 1) return count === 2 ? ["real", "imaginary"][k] : name;
    return isComplex(tensor) ? `abs [:, ${k}]` : `[:, ${k}]`;
  };
  const series = Array.from({ length: count }, (_, k) => ({ label: label(k), y: strided(values, k, count) }));
  return chart(`Plot of ${name}`, { series });
}

/** The ways to show a tensor, the best first: a title, how to draw, and how many of its last axes that takes. */
function viewsOf(tensor) {
  const { shape } = tensor;
  const asNumbers = ["Numbers", numbers, Math.min(shape.length, 2)];
  const plots = [
    isColour(tensor) && ["Colour", picture, 3],
    (shape.length === 1 || (shape.at(-1) <= MOST_LINES && shape.at(-2) > 4 * MOST_LINES)) && [
      "Plot",
      lines,
      asNumbers[2],
    ],
    shape.length > 1 && ["Picture", picture, 2],
    shape.at(-3) === 3 && !isColour(tensor) && !isComplex(tensor) && ["Colour", planarPicture, 3],
  ].filter(Boolean);
  return shape.every((extent) => extent <= FEW) ? [asNumbers, ...plots] : [...plots, asNumbers];
}

/** With a slider over the leading axes that the view doesn't take. */
function sliced(name, tensor, [, draw, axes]) {
  const leading = tensor.shape.slice(0, -axes);
  const [frame, place] = [html("div"), html("output")];
  const showPart = (position) => {
    place.textContent = elementName("", leading, position);
    show(frame, draw(name, part(tensor, position, leading.length)));
  };
  const oninput = ({ target }) => showPart(target.valueAsNumber);
  const range = { type: "range", min: 0, max: sizeOf({ shape: leading }) - 1, value: 0, oninput };
  showPart(0);
  const slider = html("input", { "aria-label": `Slice of ${name}`, ...range });
  return [leading.length > 0 && html("div", { class: "joined" }, slider, place), frame];
}

/** Of a figure's canvas, on white or the page's own colour. */
export const pictureButton = (file, figure, text) =>
  downloadButton(
    `${file}.png`,
    () => {
      const drawn = figure.querySelector("canvas");
      const canvas = html("canvas", { width: drawn.width, height: drawn.height });
      const pen = Object.assign(canvas.getContext("2d"), {
        fillStyle: getComputedStyle(document.body).getPropertyValue("--panel"),
      });
      pen.fillRect(0, 0, canvas.width, canvas.height);
      pen.drawImage(drawn, 0, 0);
      return new Promise((resolve) => canvas.toBlob(resolve));
    },
    text,
  );

export const figure = (label, caption, ...content) =>
  html("figure", { class: "card", "aria-label": label }, html("figcaption", {}, caption), content);

/** `file` is the stem of its downloads' names. */
export function card(name, tensor, file = name) {
  const [flat, body] = [squeezed(tensor), html("div", { class: "body" })];
  const caption = [html("span", { class: "name" }, name), html("span", { class: "type" }, describe(tensor))];
  const files = [
    downloadButton(`${file}.csv`, () => toCsv(tensor)),
    downloadButton(`${file}.npy`, () => toNpy(tensor)),
  ];
  if (sizeOf(tensor) < 2) {
    show(body, sizeOf(tensor) ? html("p", { class: "scalar" }, elementText(tensor, 0)) : hint("It has no elements."));
    return figure(name, [caption, actionRow(files)], body);
  }
  const [views, png] = [viewsOf(flat), pictureButton(file, body)];
  const showView = (position) => {
    show(body, sliced(name, flat, views[position]));
    png.hidden = views[position][1] === numbers;
  };
  const chooser = choice(
    `View of ${name}`,
    views.map(([title], position) => [position, title]),
    0,
    showView,
  );
  png.hidden = true;
  whenSeen(body, () => showView(chooser.value));
  const element = figure(name, [caption, actionRow(chooser, files, png)], body);
  element.classList.add("array");
  return element;
}

/** The scalars stand together, before the arrays. `title` and `file` turn a name into those of `card`. */
export function cards(tensors, title = String, file = String) {
  const groups = Map.groupBy(tensors, ([, tensor]) => (sizeOf(tensor) < 2 ? "scalars" : "arrays"));
  const grid = (kind) =>
    groups.has(kind) &&
    html(
      "div",
      { class: `cards ${kind}` },
      groups.get(kind).map(([name, tensor]) => card(title(name), tensor, file(name))),
    );
  return [grid("scalars"), grid("arrays")];
}
