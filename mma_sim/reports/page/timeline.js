// The timeline and L3 use: two charts on one time axis, which zoom and pan together.

const LEFT = 58,
  RIGHT = 6,
  AXIS_HEIGHT = 22,
  TRACK_HEIGHT = 24,
  L3_HEIGHT = 130;
const NAME_WIDTH = 6.2; // of one character
const timeCharts = [byId("timeline-chart"), byId("l3-chart")];
const tasks = [...layers, ...data.calls];
const view = { startNs: 0, lengthNs: totalNs };

const plotWidth = () => timeCharts[0].clientWidth - LEFT - RIGHT;
const timeAt = (chart, event) =>
  view.startNs + ((event.clientX - chart.getBoundingClientRect().left - LEFT) / plotWidth()) * view.lengthNs;

function taskAtTime(ns) {
  const inView = ns >= view.startNs && ns <= view.startNs + view.lengthNs;
  return inView ? tasks.find((task) => task.start_ns <= ns && ns <= task.end_ns) : null;
}

function setView(startNs, lengthNs) {
  view.lengthNs = lengthNs;
  view.startNs = clamp(startNs, 0, totalNs - lengthNs);
  drawTimeCharts();
}

// Zooms about a moment, which keeps its place: the selected layer's middle unless another is given.
function zoom(factor, aboutNs = (selected.start_ns + selected.end_ns) / 2) {
  const lengthNs = clamp(view.lengthNs / factor, Math.min(1000, totalNs), totalNs);
  const place = (aboutNs - view.startNs) / view.lengthNs;
  setView(aboutNs - (place >= 0 && place <= 1 ? place : 0.5) * lengthNs, lengthNs);
}

const isInView = (layer) => layer.end_ns > view.startNs && layer.start_ns < view.startNs + view.lengthNs;
const timeScale = (width) => (ns) => +(LEFT + clamp((ns - view.startNs) / view.lengthNs, 0, 1) * width).toFixed(2);

function moveCursors() {
  const [left, right] = [selected.start_ns, selected.end_ns].map(timeScale(plotWidth()));
  const place = { x: left, width: isInView(selected) ? Math.max(right - left, 1) : 0 };
  for (const chart of timeCharts) filled(chart.querySelector(".cursor"), place, []);
}

function drawTimeCharts() {
  const width = plotWidth();
  const x = timeScale(width);
  const shown = layers.filter(isInView);
  [trackMarks, l3Marks].forEach((draw, chart) => {
    const { height, marks } = draw(shown, x, LEFT + width);
    const parts = [timeAxis(x, height, LEFT + width), marks, svg("rect", { class: "cursor", y: 1, height })];
    timeCharts[chart].replaceChildren(svg("svg", { width: "100%", height: height + AXIS_HEIGHT }, ...parts));
  });
  moveCursors();
}

function timeAxis(x, height, right) {
  const [unit, unitNs] = view.startNs + view.lengthNs > 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const marks = ticks(view.startNs, view.startNs + view.lengthNs, plotWidth() / 70).map((ns) => {
    const anchor = x(ns) > right - 20 ? "end" : x(ns) < LEFT + 20 ? "start" : "middle";
    return [
      svg("path", { class: "grid", d: `M${x(ns)} 0v${height + 4}` }),
      svg("text", { x: x(ns), y: height + 16, "text-anchor": anchor }, exact(ns / unitNs)),
    ];
  });
  return [svg("text", { x: 0, y: height + 16 }, unit), ...marks.flat()];
}

const box = (left, right, top, height) => `M${left} ${top}H${right}v${height}H${left}z`;

// Each colour is one path, so that thousands of layers redraw within a frame or two.
function trackMarks(shown, x) {
  const rows = { layers: "Layer", ...data.tracks };
  const top = (track) => Object.keys(rows).indexOf(track) * TRACK_HEIGHT + 3;
  const paths = {},
    names = [];
  const add = (style, track, startNs, endNs) =>
    (paths[style] = (paths[style] ?? "") + box(x(startNs), x(endNs), top(track), TRACK_HEIGHT - 5));
  for (const task of [...shown, ...data.calls.filter(isInView)]) {
    for (const [track, phase, startNs, endNs] of task.spans) add(`${track} ${phase}`, track, startNs, endNs);
  }
  for (const layer of shown) {
    const shade = layer.index % 2 ? "odd" : "even";
    add(layer.kind === "convert" ? "conversion" : shade, "layers", layer.start_ns, layer.end_ns);
    const room = Math.floor((x(layer.end_ns) - x(layer.start_ns) - 6) / NAME_WIDTH);
    const name = layer.name.length > room ? `…${layer.name.slice(1 - room)}` : layer.name;
    if (room >= 8) names.push(svg("text", { class: "name", x: x(layer.start_ns) + 3, y: 16 }, name));
  }
  const marks = [
    ...Object.entries(paths).map(([style, d]) => svg("path", { class: `paint ${style}`, d })),
    ...Object.entries(rows).map(([track, title]) => svg("text", { x: 0, y: top(track) + 14 }, title)),
    ...names,
  ];
  return { height: Object.keys(rows).length * TRACK_HEIGHT, marks };
}

const l3TopBytes = 1.1 * Math.max(data.l3_bytes, largest(layers.map((layer) => layer.live_bytes)));

function l3Marks(shown, x, right) {
  const y = (bytes) => +(L3_HEIGHT * (1 - bytes / l3TopBytes)).toFixed(2);
  const area = (style, key) => {
    // L3 holds nothing between two subgraphs.
    const gap = (layer, index) =>
      layer.start_ns === shown[index - 1]?.end_ns ? "" : `V${L3_HEIGHT}H${x(layer.start_ns)}`;
    const steps = shown.map((layer, index) => `${gap(layer, index)}V${y(layer[key])}H${x(layer.end_ns)}`).join("");
    return svg("path", { class: `paint ${style}`, d: `M${LEFT} ${L3_HEIGHT}${steps}V${L3_HEIGHT}z` });
  };
  const scale = ticks(0, (0.95 * l3TopBytes) / 1024, 5).map((kb) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(kb * 1024)}H${right}` }),
    kb > 0 && svg("text", { x: LEFT - 5, y: y(kb * 1024) + 4, class: "end" }, whole(kb)),
  ]);
  const marks = [
    ...scale.flat(),
    area("spilled", "live_bytes"),
    area("held", "l3_live_bytes"),
    svg("path", { class: "limit", d: `M${LEFT} ${y(data.l3_bytes)}H${right}` }),
  ];
  return { height: L3_HEIGHT, marks };
}

// Each kind of work, with the share of the latency for which it runs.
function drawTimelineLegend() {
  const busyNs = new Map();
  for (const [track, phase, startNs, endNs] of tasks.flatMap((task) => task.spans)) {
    busyNs.set(`${track} ${phase}`, (busyNs.get(`${track} ${phase}`) ?? 0) + endNs - startNs);
  }
  const rank = ([style]) => Object.keys(data.tracks).indexOf(style.split(" ")[0]);
  for (const [style, ns] of [...busyNs].sort((a, b) => rank(a) - rank(b))) {
    const [track, phase] = style.split(" ");
    const title = track === "dma" ? `DMA ${phase}` : data.tracks[track];
    byId("timeline-legend").append(html("li", { class: style }, `${title} ${whole((100 * ns) / totalNs)}%`));
  }
}

const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5, 0: 0 };

for (const chart of timeCharts) {
  let drag = { moved: false };
  stepWithKeys(chart, () => layers);
  panWithKeys(chart, (direction) => setView(view.startNs + (direction * view.lengthNs) / 4, view.lengthNs));
  pointWith(chart, (event) => (event.type === "click" && drag.moved ? null : taskAtTime(timeAt(chart, event))));
  chart.addEventListener("keydown", (event) => {
    if (event.key in ZOOM_KEYS && !event.ctrlKey && !event.metaKey) zoom(ZOOM_KEYS[event.key]);
  });
  chart.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** clamp(-event.deltaY / 100, -1, 1), timeAt(chart, event));
  });
  chart.addEventListener("pointerdown", (event) => {
    drag = { x: event.clientX, startNs: view.startNs, moved: false };
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    if (!chart.hasPointerCapture(event.pointerId)) return;
    drag.moved ||= Math.abs(event.clientX - drag.x) > 3;
    if (drag.moved) setView(drag.startNs - ((event.clientX - drag.x) / plotWidth()) * view.lengthNs, view.lengthNs);
  });
}
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.addEventListener("click", () => zoom(+button.dataset.zoom));
}
selectionListeners.push(() => {
  if (isInView(selected)) moveCursors();
  else setView((selected.start_ns + selected.end_ns - view.lengthNs) / 2, view.lengthNs);
});
drawTimelineLegend();
drawToWidth(timeCharts[0], drawTimeCharts);
