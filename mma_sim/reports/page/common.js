// The data, the selected layer, and helpers for every view. Names reach the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const layers = data.layers.map((row, index) => {
  const layer = { index };
  data.layer_keys.forEach((key, column) => (layer[key] = row[column]));
  return layer;
});
// The pieces of advice and the broken rules. Each has a few words on each of its layers, by the layer's index.
const cards = data.cards.map((card) => ({ ...card, layers: new Map(card.layers) }));
const totalNs = data.latency_ns || 1;
const slowest = layers.reduce((a, b) => (durationNs(b) > durationNs(a) ? b : a));

function durationNs(layer) {
  return layer.end_ns - layer.start_ns;
}

const isFlagged = (layer) => layer.unit === "arm" || !layer.complete;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function filled(element, attributes, children) {
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A name that wraps after its dots and slashes.
const wrapping = (name) =>
  html(
    "span",
    {},
    name.split(/(?<=[./])/).flatMap((part) => [part, html("wbr")]),
  );

const layerLink = (layer) =>
  html("button", { type: "button", class: "layer-link", "data-layer": layer.index }, wrapping(layer.name));

// Numbers

const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const oneDecimal = numberFormat({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const exact = numberFormat({ maximumSignificantDigits: 9 });
const brief = numberFormat({
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const percent = numberFormat({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
const kilobytes = (bytes) => (bytes < 10240 && bytes ? oneDecimal : whole)(bytes / 1024);
const timeText = (layer) => `${layer.complete ? "" : "≥ "}${oneDecimal(durationNs(layer) / 1e3)}`;

// The first of 1, 2, 5, 10, 20, ... that is not below `value`.
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * 0.999999);
}

function ticks(low, high, most) {
  const step = roundStep((high - low) / Math.max(most, 1));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

// Selection

const SIDEWAYS = { ArrowLeft: -1, ArrowRight: 1 };
let selected = slowest;
const selectionListeners = [];

function select(layer) {
  if (layer?.index === undefined) return; // a subgraph's copies can be pointed at, but are no layer
  selected = layer;
  for (const listener of selectionListeners) listener();
}

// Arrow keys, Page Up, Page Down, Home and End move the selection through `order()`. Enter goes to its panel.
function stepWithKeys(element, order) {
  const steps = { ...SIDEWAYS, ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 };
  Object.assign(steps, { Home: -Infinity, End: Infinity });
  element.addEventListener("keydown", (event) => {
    if (event.target !== element || event.altKey || event.metaKey || event.shiftKey) return;
    if (event.key === "Enter") enterPanel();
    if (!(event.key in steps)) return;
    event.preventDefault();
    const list = order();
    select(list[clamp(list.indexOf(selected) + steps[event.key], 0, list.length - 1)]);
  });
}

// Shift with the left or right arrow calls `pan` with -1 or 1.
function panWithKeys(element, pan) {
  element.addEventListener("keydown", (event) => {
    if (!event.shiftKey || !(event.key in SIDEWAYS)) return;
    event.preventDefault();
    pan(SIDEWAYS[event.key]);
  });
}

// Pointing at a layer names it, and a click selects it.
function pointWith(element, layerAt) {
  const tip = byId("tip");
  element.addEventListener("click", (event) => select(layerAt(event)));
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const layer = event.buttons ? null : layerAt(event);
    tip.hidden = !layer;
    if (!layer) return;
    const overflow = layer.overflow_bytes ? ` · L3 overflows by ${kilobytes(layer.overflow_bytes)} kB` : "";
    tip.replaceChildren(html("b", {}, layer.name), `${layer.label} · ${timeText(layer)} µs${overflow}`);
    tip.style.left = `${clamp(event.clientX + 12, 0, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
  });
}

// Draws now, and again whenever the element's width changes.
function drawToWidth(element, draw) {
  let width = element.clientWidth;
  draw();
  new ResizeObserver(() => {
    if (element.clientWidth !== width && (width = element.clientWidth)) requestAnimationFrame(() => draw());
  }).observe(element);
}

// Scrolls a box, and never the page, until the band from `top` to `bottom` is in view.
function reveal(box, top, bottom) {
  box.scrollTop = clamp(box.scrollTop, bottom - box.clientHeight, top);
}

document.addEventListener("click", (event) => select(layers[event.target.closest(".layer-link")?.dataset.layer]));
