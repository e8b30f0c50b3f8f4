// The layer table. Only the rows in view exist, so its speed does not depend on the network's depth.

// A long name is never cut: it wraps, and its row grows. These sizes are also in page.css.
const LINE_HEIGHT = 15,
  ROW_PADDING = 11,
  NAME_PADDING = 12,
  MOST_LINES = 12,
  SPARE_PIXELS = 150;
const tableBox = byId("layer-table");

const textColumn = (title, value) => ({ title, value, text: value });
const numberColumn = (title, value, format) => {
  return {
    title,
    value,
    text: (layer) => (value(layer) ? format(value(layer)) : "–"),
    isNumber: true,
    style: "number",
  };
};
const NAME_COLUMN = { ...textColumn("Layer", (layer) => layer.name), style: "name" };
const OVERFLOW_COLUMN = numberColumn("L3 overflow kB", (layer) => layer.overflow_bytes, kilobytes);
const COLUMNS = [
  { ...numberColumn("#", (layer) => layer.index + 1, String), risesFirst: true },
  NAME_COLUMN,
  { ...numberColumn("Time µs", durationNs), text: timeText, bar: (layer) => durationNs(layer) / durationNs(slowest) },
  textColumn("Main cause", (layer) => layer.causes[0][0]),
  textColumn("Operator", (layer) => layer.label),
  textColumn("Output", (layer) => layer.output_shape),
  numberColumn("Million MACs", (layer) => layer.macs / 1e6, oneDecimal),
  numberColumn("MMA use", (layer) => layer.utilisation, percent),
  numberColumn("DDR kB", (layer) => layer.ddr_bytes, kilobytes),
  OVERFLOW_COLUMN,
];
const order = { column: COLUMNS[0], rising: true };
let rows = layers,
  rowTops = []; // and the bottom of the last

// Names are in a fixed-width font, where a character of an East Asian script takes two places.
const placesOf = (text) => text.length + (text.match(/[^\u0000-\u10ff]/g)?.length ?? 0);

function lineCounter() {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.font = getComputedStyle(tableBox).getPropertyValue("--name-font");
  const characterWidth = pen.measureText("0".repeat(100)).width / 100;
  const perLine = Math.floor((NAME_COLUMN.heading.getBoundingClientRect().width - NAME_PADDING - 1) / characterWidth);
  return (text) => Math.min(Math.ceil(placesOf(text) / perLine), MOST_LINES);
}

// What the marked card says of a layer, which goes under its name.
const markText = (layer, card = markedCard()) => card?.layers.get(layer.index) ?? "";

function arrangeRows() {
  const { value, isNumber } = order.column;
  const compare = isNumber ? (a, b) => a - b : compareText;
  rows = filteredLayers().sort((a, b) => (order.rising ? 1 : -1) * compare(value(a), value(b)));
  const ns = rows.reduce((sum, layer) => sum + durationNs(layer), 0);
  const time = timeText({ start_ns: 0, end_ns: ns, complete: rows.every((layer) => layer.complete) });
  const count = `${whole(rows.length)} of ${whole(layers.length)} layers`;
  const rest = rows.length === layers.length && data.calls.length ? "; the rest is copying" : "";
  byId("row-count").textContent = `${count} · ${time} µs · ${percent(ns / totalNs)} of the latency${rest}`;
  for (const column of COLUMNS) {
    const direction = order.rising ? "ascending" : "descending";
    column.heading.setAttribute("aria-sort", column === order.column ? direction : "none");
  }
  tableBox.setAttribute("aria-rowcount", rows.length + 1);
  const linesOf = lineCounter(),
    card = markedCard();
  rowTops = [0];
  for (const layer of rows) {
    const lines = Math.max(linesOf(layer.name), 1) + linesOf(markText(layer, card));
    rowTops.push(rowTops.at(-1) + lines * LINE_HEIGHT + ROW_PADDING);
  }
  byId("table-rows").style.height = `${rowTops.at(-1)}px`;
  byId("table-rows").replaceChildren();
  tableBox.scrollTop = 0;
  drawRows();
}

function drawRows() {
  const [top, bottom] = [tableBox.scrollTop - SPARE_PIXELS, tableBox.scrollTop + tableBox.clientHeight + SPARE_PIXELS];
  const first = Math.max(rowTops.findIndex((rowTop) => rowTop > top) - 1, 0);
  const shown = rows.slice(first, rowTops.findLastIndex((rowTop) => rowTop < bottom) + 1);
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
    const cell = html("div", { role: "gridcell", title: text }, html("div", { class: column.style ?? "" }, text));
    if (column.bar) cell.style.setProperty("--bar", `${100 * column.bar(layer)}%`);
    if (column === NAME_COLUMN && markText(layer)) cell.append(html("div", { class: "change" }, markText(layer)));
    return cell;
  });
  const state = { "aria-rowindex": position + 2, "data-layer": layer.index };
  const row = html("div", { role: "row", id: `row-${layer.index}`, ...state }, cells);
  row.classList.toggle("flagged", isFlagged(layer));
  row.classList.toggle("marked", markedCard()?.layers.has(layer.index) ?? false);
  row.style.top = `${rowTops[position]}px`;
  row.style.height = `${rowTops[position + 1] - rowTops[position]}px`;
  return row;
}

function revealSelectedRow(margin = 0) {
  const position = rows.indexOf(selected);
  const headingHeight = byId("table-heading").offsetHeight; // it covers the top of the box
  if (position >= 0) reveal(tableBox, rowTops[position] - margin, rowTops[position + 1] + headingHeight + margin);
  drawRows();
}

function arrangeAroundSelected() {
  arrangeRows();
  revealSelectedRow(tableBox.clientHeight / 3);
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
byId("list-overflow")?.addEventListener("click", () => {
  Object.assign(order, { column: OVERFLOW_COLUMN, rising: false });
  showLayers(() => (byId("filter-overflow").checked = true));
});
tableBox.addEventListener("scroll", drawRows);
tableBox.addEventListener("click", (event) => select(layers[event.target.closest("[data-layer]")?.dataset.layer]));
stepWithKeys(tableBox, () => rows);
panWithKeys(tableBox, (direction) => (tableBox.scrollLeft += (direction * tableBox.clientWidth) / 4));
selectionListeners.push(revealSelectedRow);
filterListeners.push(arrangeAroundSelected);
drawToWidth(tableBox, arrangeAroundSelected);
