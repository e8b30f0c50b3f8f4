// The layer table. Only the rows in view exist, so its speed does not depend on the network's depth.

const ROW_HEIGHT = 26,
  SPARE_ROWS = 6;
const tableBox = byId("layer-table");

const textColumn = (title, key) => ({ title, value: (layer) => layer[key], text: (layer) => layer[key] });
const numberColumn = (title, value, format) => {
  return {
    title,
    value,
    text: (layer) => (value(layer) ? format(value(layer)) : "–"),
    isNumber: true,
    style: "number",
  };
};
const COLUMNS = [
  { ...numberColumn("#", (layer) => layer.index + 1, String), risesFirst: true },
  { ...textColumn("Layer", "name"), style: "name" },
  { ...numberColumn("Time µs", durationNs), text: timeText, bar: (layer) => durationNs(layer) / durationNs(slowest) },
  textColumn("Operator", "label"),
  textColumn("Output", "output_shape"),
  textColumn("Unit", "unit"),
  textColumn("Bound", "bound"),
  numberColumn("MMACs", (layer) => layer.macs / 1e6, oneDecimal),
  numberColumn("MMA use", (layer) => layer.utilisation, percent),
  numberColumn("DDR kB", (layer) => layer.ddr_bytes, kilobytes),
];
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const order = { column: COLUMNS[0], rising: true };
let rows = layers;

for (const layer of layers) {
  const words = [layer.name, layer.label, layer.kind, layer.output_shape, layer.module_path, ...layer.onnx_names];
  layer.searchText = words.join("\n").toLowerCase();
}

function arrangeRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const choices = ["unit", "bound"].map((key) => [key, byId(`filter-${key}`).value]).filter(([, value]) => value);
  const { value, isNumber } = order.column;
  const compare = isNumber ? (a, b) => a - b : compareText;
  rows = layers
    .filter((layer) => words.every((word) => layer.searchText.includes(word)))
    .filter((layer) => choices.every(([key, wanted]) => layer[key] === wanted))
    .sort((a, b) => (order.rising ? 1 : -1) * compare(value(a), value(b)));
  const ns = rows.reduce((sum, layer) => sum + durationNs(layer), 0);
  const time = timeText({ start_ns: 0, end_ns: ns, complete: rows.every((layer) => layer.complete) });
  const count = `${whole(rows.length)} of ${whole(layers.length)} layers`;
  byId("row-count").textContent = `${count} · ${time} µs · ${percent(ns / totalNs)} of the latency`;
  for (const column of COLUMNS) {
    const direction = order.rising ? "ascending" : "descending";
    column.heading.setAttribute("aria-sort", column === order.column ? direction : "none");
  }
  tableBox.setAttribute("aria-rowcount", rows.length + 1);
  byId("table-rows").style.height = `${rows.length * ROW_HEIGHT}px`;
  byId("table-rows").replaceChildren();
  tableBox.scrollTop = 0;
  drawRows();
}

function drawRows() {
  const first = Math.max(Math.floor(tableBox.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
  const shown = rows.slice(first, first + Math.ceil(tableBox.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
  // Rows that stay in view are kept, and new ones join at either end.
  const body = byId("table-rows");
  for (const row of [...body.children]) if (!shown.includes(layers[row.dataset.layer])) row.remove();
  let next = body.firstChild;
  shown.forEach((layer, offset) => {
    const row = byId(`row-${layer.index}`) ?? body.insertBefore(tableRow(layer, first + offset), next);
    row.setAttribute("aria-selected", layer === selected);
    next = row.nextSibling;
  });
  tableBox.setAttribute("aria-activedescendant", shown.includes(selected) ? `row-${selected.index}` : "");
}

function tableRow(layer, position) {
  const cells = COLUMNS.map((column) => {
    const text = column.text(layer);
    const cell = html("div", { role: "gridcell", class: column.style ?? "", title: text }, html("bdi", {}, text));
    if (column.bar) cell.style.setProperty("--bar", `${100 * column.bar(layer)}%`);
    return cell;
  });
  const state = { "aria-rowindex": position + 2, "data-layer": layer.index };
  const row = html(
    "div",
    { role: "row", id: `row-${layer.index}`, class: isFlagged(layer) ? "flagged" : "", ...state },
    cells,
  );
  row.style.top = `${position * ROW_HEIGHT}px`;
  return row;
}

for (const column of COLUMNS) {
  const button = html("button", { type: "button" }, column.title);
  button.addEventListener("click", () => {
    order.rising = order.column === column ? !order.rising : (column.risesFirst ?? !column.isNumber);
    order.column = column;
    arrangeRows();
  });
  column.heading = html("div", { role: "columnheader", class: column.isNumber ? "number" : "" }, button);
  byId("table-heading").append(column.heading);
}
byId("filters").addEventListener("input", arrangeRows);
tableBox.addEventListener("scroll", drawRows);
tableBox.addEventListener("click", (event) => select(layers[event.target.closest("[data-layer]")?.dataset.layer]));
stepWithKeys(tableBox, () => rows);
selectionListeners.push(() => {
  const position = rows.indexOf(selected);
  // The heading covers one row.
  if (position >= 0) reveal(tableBox, position * ROW_HEIGHT, (position + 2) * ROW_HEIGHT);
  drawRows();
});
arrangeRows();
