// The selected layer: why it takes its time, what to do about it, and how the time adds up.
// In a narrow window this is a sheet that opens on selection.

const panel = byId("details");
const MOST_NAMES = 8;
const PHASE_TITLES = {
  dispatch: "Dispatch",
  setup: "Setup",
  fill: "Load the first tile",
  compute: "Compute",
  transfer: "Transfer the rest",
  arm: "On the Arm cores",
};
const totalCycles = (layer) => layer.dispatch_cycles + layer.cycles + layer.arm_cycles;

function drawDetails() {
  const layer = selected;
  const share = percent(durationNs(layer) / totalNs);
  const precision = layer.unit === "arm" ? "float" : `${layer.bits}-bit`;
  const body = [
    html(
      "p",
      { class: "muted" },
      `Layer ${whole(layer.index + 1)} of ${whole(layers.length)}`,
      layer === slowest && ", the slowest",
    ),
    html("h2", { id: "details-name" }, wrapping(layer.name)),
    html("p", { class: "muted" }, `${layer.label} · ${precision} · ${data.tracks[layer.unit]}`),
    html("p", { class: "headline" }, html("b", {}, `${timeText(layer)} µs`), ` ${share} of the latency`),
    layer.notes.map((note) => html("p", { class: "note" }, note)),
    causeList(layer),
    adviceList(layer),
    facts(layer),
    layer.terms.length > 0 && [html("h3", {}, "How its time adds up"), phaseBars(layer), termsTable(layer)],
  ];
  byId("details-body").replaceChildren(html("div", {}, ...body));
}

function causeList(layer) {
  const items = layer.causes.map(([name, share]) =>
    html("li", {}, html("b", {}, `${whole(100 * share)}% ${name}. `), data.cause_explanations[name]),
  );
  return [html("h3", {}, "Why it takes this long"), html("ul", { id: "causes" }, items)];
}

function adviceList(layer) {
  const items = cards
    .filter((card) => card.layers.has(layer.index))
    .map((card) => html("li", {}, html("a", { href: `#${card.id}` }, card.title), " ", card.layers.get(layer.index)));
  return items.length > 0 && [html("h3", {}, "Advice"), html("ul", { id: "layer-advice" }, items)];
}

function phaseBars(layer) {
  const setUp = layer.dispatch_cycles + layer.setup_cycles,
    ready = setUp + layer.fill_cycles;
  const bar = (style, start, cycles, y, height) => {
    const [x, width] = [start, cycles].map((value) => `${(100 * value) / totalCycles(layer)}%`);
    return svg("rect", { class: `paint ${style}`, x, width, y, height });
  };
  return svg(
    "svg",
    { width: "100%", height: 22, "aria-hidden": true },
    bar("arm", 0, layer.arm_cycles, 0, 22),
    bar("dispatch", 0, layer.dispatch_cycles, 0, 22),
    bar("setup", layer.dispatch_cycles, layer.setup_cycles, 0, 22),
    bar("dma fill", setUp, layer.fill_cycles, 0, 22),
    bar(layer.unit, ready, layer.compute_cycles, 0, 11),
    bar("dma", ready, layer.transfer_cycles, 11, 11),
  );
}

function termsTable(layer) {
  const cells = (...texts) => texts.map((text) => html("td", { class: "number" }, text));
  const overlapped = layer.compute_cycles >= layer.transfer_cycles ? "transfer" : "compute";
  const styles = { fill: "dma fill", compute: layer.unit, transfer: "dma" };
  const groups = Object.entries(PHASE_TITLES).map(([phase, title]) => {
    const terms = layer.terms
      .filter((term) => term[0] === phase)
      .map(([, item, count]) => {
        const { title, meaning, cycles } = data.items[item];
        return html(
          "tr",
          {},
          html("td", { title: meaning }, title),
          cells(brief(count), brief(cycles), whole(count * cycles)),
        );
      });
    const heading = html(
      "th",
      { colspan: 3, class: `key ${styles[phase] ?? phase}` },
      title,
      phase === overlapped && " (hidden by overlap)",
    );
    const total = html("tr", { class: "phase" }, heading, cells(whole(layer[`${phase}_cycles`])));
    return terms.length > 0 && html("tbody", { class: phase === overlapped ? "muted" : "" }, total, terms);
  });
  const headings = ["Count", "Each", "Cycles"].map((text) => html("th", { class: "number" }, text));
  const sum =
    layer.unit === "arm"
      ? `In cycles of the C7x's ${whole(data.clock_mhz)} MHz`
      : "Dispatch + setup + load + max(compute, transfer)";
  const formula = html("th", { colspan: 3 }, sum);
  return html(
    "table",
    { id: "terms" },
    html("thead", {}, html("tr", {}, html("td"), headings)),
    groups,
    html("tfoot", {}, html("tr", {}, formula, cells(whole(totalCycles(layer))))),
  );
}

function vertexLink({ layer, index }) {
  return layer ? layerLink(layer) : `${data.input_names[index - layers.length]} (input)`;
}

function facts(layer) {
  const some = (items, show) => [
    ...items.slice(0, MOST_NAMES).map((item) => html("div", {}, show(item))),
    items.length > MOST_NAMES && `and ${whole(items.length - MOST_NAMES)} more`,
  ];
  const links = (list) => list.length > 0 && some(list, vertexLink);
  const size = (bytes) => bytes > 0 && `${kilobytes(bytes)} kB`;
  const entries = {
    "Bound by": layer.terms.length > 0 && layer.bound,
    Input: some(layer.input_shapes, String),
    Output: layer.output_shape,
    MACs: layer.macs > 0 && whole(layer.macs),
    "MMA use": layer.utilisation > 0 && `${percent(layer.utilisation)} of peak`,
    Weights: size(layer.weight_bytes),
    "Live tensors": size(layer.live_bytes),
    "L3 overflow": size(layer.overflow_bytes),
    "Output spilled": size(layer.spill_bytes),
    Module: layer.module_path && wrapping(layer.module_path),
    Nodes: layer.onnx_names.length > 0 && some(layer.onnx_names, wrapping),
    Reads: links(vertices[layer.index].sources.map((source) => vertices[source])),
    Feeds: links(vertices.filter((vertex) => vertex.sources.includes(layer.index))),
  };
  const known = Object.entries(entries).filter(([, value]) => value);
  return html(
    "dl",
    {},
    known.flatMap(([title, value]) => [html("dt", {}, title), html("dd", {}, value)]),
  );
}

const showSheet = (open) => document.body.classList.toggle("sheet-open", open);

let panelOpener;

function enterPanel() {
  panelOpener = document.activeElement;
  showSheet(true);
  panel.focus({ preventScroll: true });
}

function leavePanel() {
  if (panel.contains(document.activeElement)) (panelOpener ?? tableBox).focus();
  showSheet(false);
}

byId("open-details").addEventListener("click", enterPanel);
byId("close-details").addEventListener("click", leavePanel);
document.addEventListener("keydown", (event) => event.key === "Escape" && leavePanel());
// The other keys are left to scroll the panel.
panel.addEventListener("keydown", (event) => {
  if (event.key in SIDEWAYS && !event.altKey && !event.metaKey) select(layers[selected.index + SIDEWAYS[event.key]]);
});
selectionListeners.push(() => {
  // A link inside the panel is about to be replaced, and would take the keyboard's focus with it.
  if (byId("details-body").contains(document.activeElement)) panel.focus({ preventScroll: true });
  drawDetails();
  const wasHidden = !panel.offsetHeight;
  showSheet(true);
  // The sheet must not cover the view that opened it.
  if (wasHidden && document.activeElement !== document.body)
    document.activeElement.scrollIntoView({ block: "nearest" });
  byId("announcer").textContent = `${selected.name}, ${timeText(selected)} microseconds`;
});
drawDetails();
