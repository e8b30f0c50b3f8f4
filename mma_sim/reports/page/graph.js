// The graph, coloured by time. graph_layout.py lays it out as one strip, which is cut here into lines, like text.

const NODE_WIDTH = 40,
  NODE_HEIGHT = 16,
  LANE_HEIGHT = 20,
  MIN_COLUMN_WIDTH = 52,
  LINE_GAP = 16,
  HEAT_LEVELS = 6;
const NEAR_LINES = 16; // as many as the box can show
const graphBox = byId("graph-chart");
const vertices = data.vertices.map(([column, lane, lastColumn, sources], index) => {
  return { column, lane, lastColumn, sources, index, layer: layers[index] };
});
let graphLines = [],
  lineOf,
  drawnCard,
  selectedNode;

// Round times, from the slowest layer's down, at which the colour changes.
const heatStepsNs = [];
for (let ns = durationNs(slowest) || 1; heatStepsNs.length < HEAT_LEVELS - 1; ns = heatStepsNs[0]) {
  heatStepsNs.unshift(roundStep(ns / 2.5));
}

function drawHeatLegend() {
  const labels = [`under ${exact(heatStepsNs[0] / 1e3)}`, ...heatStepsNs.map((ns) => `${exact(ns / 1e3)}+`)];
  const keys = labels.map((label, level) => html("li", { class: `heat-${level}` }, label));
  keys.at(-1).append(" µs");
  byId("heat-legend").prepend(...keys);
}

// A line is drawn when it first comes near the view.
const lineWatcher = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && graphLines[entry.target.dataset.line]?.draw()),
  { root: graphBox, rootMargin: "300px" },
);

function drawGraph() {
  const perLine = Math.max(Math.floor(graphBox.clientWidth / MIN_COLUMN_WIDTH), 1);
  lineOf = (column) => Math.floor(column / perLine);
  const count = lineOf(largest(vertices.map((vertex) => vertex.column))) + 1;
  // A lane belongs to every line from its vertex to its last reader.
  const members = Array.from({ length: count }, () => []);
  for (const vertex of vertices) {
    const last = Math.min(lineOf(vertex.lastColumn + 1), count - 1);
    for (let line = lineOf(vertex.column); line <= last; line++) members[line].push(vertex);
  }
  lineWatcher.disconnect();
  drawnCard = markedCard();
  graphBox.classList.toggle("marking", Boolean(drawnCard));
  graphLines = members.map((inLine, line) => graphLine(inLine, line, perLine));
  graphBox.replaceChildren(...graphLines.map((line) => line.element));
  // The watcher answers only after the next frame, which would show the lines in view blank.
  const line = lineOf(vertices[selected.index].column);
  for (const near of graphLines.slice(Math.max(line - NEAR_LINES, 0), line + NEAR_LINES)) near.draw();
  revealSelectedNode(graphBox.clientHeight / 3);
}

function graphLine(members, line, perLine) {
  const height = (largest(members.map((vertex) => vertex.lane)) + 1) * LANE_HEIGHT + LINE_GAP;
  const element = html("div", { class: "line", "data-line": line });
  element.style.height = `${height}px`;
  lineWatcher.observe(element);
  const draw = () => {
    if (element.firstChild) return;
    const columnWidth = graphBox.clientWidth / perLine;
    const x = (column) => (column - line * perLine + 0.5) * columnWidth;
    const y = (lane) => (LINE_GAP + 1) / 2 + (lane + 0.5) * LANE_HEIGHT;
    const own = members.filter((vertex) => lineOf(vertex.column) === line);
    const rails = members.map((vertex) => `M${x(vertex.column)} ${y(vertex.lane)}H${x(vertex.lastColumn)}`);
    const branches = own.flatMap((vertex) =>
      vertex.sources.map((source) => {
        const [from, to, end] = [y(vertices[source].lane), y(vertex.lane), x(vertex.column) - NODE_WIDTH / 2];
        const start = x(vertex.column - 1) + NODE_WIDTH / 2,
          middle = (start + end) / 2;
        return `M${x(vertex.column - 1)} ${from}H${start}C${middle} ${from} ${middle} ${to} ${end} ${to}`;
      }),
    );
    const edges = svg("path", { class: "edges", d: [...rails, ...stubs(members, line, x, y), ...branches].join("") });
    const nodes = own.map((vertex) => graphNode(vertex, x(vertex.column), y(vertex.lane)));
    element.append(svg("svg", { width: "100%", height }, edges, nodes));
    markSelectedNode();
  };
  return { element, draw };
}

// Where a tensor's last reader opens the next line, its lane runs on to this line's end.
function stubs(members, line, x, y) {
  return members
    .filter((vertex) => vertex.isRead && lineOf(vertex.lastColumn + 1) > line)
    .map((vertex) => `M${x(vertex.lastColumn)} ${y(vertex.lane)}H${x(vertex.lastColumn + 1)}`);
}

function graphNode({ layer, index }, x, y) {
  const heat = layer ? `heat-${heatStepsNs.filter((ns) => durationNs(layer) >= ns).length}` : "input";
  const marks = [layer && isFlagged(layer) && "flagged", drawnCard?.layers.has(index) && "marked"];
  const style = ["node", heat, ...marks.filter(Boolean)].join(" ");
  return svg(
    "g",
    { class: style, id: `node-${index}`, "data-layer": index, transform: `translate(${x} ${y})` },
    svg("rect", { x: -NODE_WIDTH / 2, y: -NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 3 }),
    svg("text", { y: 3.5 }, layer ? layer.tag : "input"),
  );
}

function revealSelectedNode(margin = 0) {
  const { column, lane } = vertices[selected.index];
  const line = graphLines[lineOf(column)],
    top = line.element.offsetTop + lane * LANE_HEIGHT;
  line.draw();
  reveal(graphBox, top - margin, top + LANE_HEIGHT + LINE_GAP + margin);
  markSelectedNode();
}

function markSelectedNode() {
  selectedNode?.classList.remove("selected");
  selectedNode = byId(`node-${selected.index}`);
  selectedNode?.classList.add("selected");
}

for (const vertex of vertices) for (const source of vertex.sources) vertices[source].isRead = true;
stepWithKeys(graphBox, () => layers);
pointWith(graphBox, (event) => layers[event.target.closest("[data-layer]")?.dataset.layer]);
selectionListeners.push(revealSelectedNode);
filterListeners.push(() => {
  if (markedCard() !== drawnCard) drawGraph();
});
drawHeatLegend();
drawToWidth(graphBox, drawGraph);
