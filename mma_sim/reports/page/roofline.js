// The roofline: each layer's MACs a cycle against its MACs for each byte that it moves, both on log scales.

const rooflineChart = byId("roofline-chart");
const ROOFLINE_HEIGHT = 300;
const dots = layers
  .filter((layer) => layer.macs && layer.cycles && layer.unit !== "arm" && layer.l3_bytes + layer.ddr_bytes)
  .map((layer) => ({
    layer,
    intensity: layer.macs / (layer.l3_bytes + layer.ddr_bytes),
    rate: layer.macs / layer.cycles,
    radius: 2.5 + 6.5 * Math.sqrt(durationNs(layer) / durationNs(slowest)),
  }));
const rooflineCursor = svg("circle", { class: "cursor" });

// A log scale that takes in `values`, from pixel `from` to pixel `to`, with its powers of ten.
function logScale(values, from, to) {
  const low = Math.log10(smallest(values) / 2),
    high = Math.log10(largest(values) * 2);
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  const powers = ticks(low, high, Math.min(high - low, Math.abs(to - from) / 45)).map((power) => 10 ** power);
  return { place, powers, low: 10 ** low };
}

function drawRoofline() {
  const right = rooflineChart.clientWidth - RIGHT,
    bottom = ROOFLINE_HEIGHT - 38;
  const peaks = Object.entries(data.peak_macs_per_cycle),
    links = Object.entries(data.bytes_per_cycle);
  const peak = largest(peaks.map(([, rate]) => rate)),
    fastest = largest(links.map(([, rate]) => rate));
  const ridges = links.flatMap(([, rate]) => [peak / rate / 8, (2 * peak) / rate]);
  const x = logScale([...dots.map((dot) => dot.intensity), ...ridges], LEFT, right);
  const y = logScale([...dots.map((dot) => dot.rate), peak, peak / 16], bottom, 14);
  const scales = [
    ...x.powers.map((value) => [
      svg("path", { class: "grid", d: `M${x.place(value)} 4V${bottom + 4}` }),
      svg("text", { x: x.place(value), y: bottom + 16, "text-anchor": "middle" }, exact(value)),
    ]),
    ...y.powers.map((value) => [
      svg("path", { class: "grid", d: `M${LEFT - 4} ${y.place(value)}H${right}` }),
      svg("text", { x: LEFT - 6, y: y.place(value) + 4, class: "end" }, exact(value)),
    ]),
    svg("text", { x: (LEFT + right) / 2, y: bottom + 33, "text-anchor": "middle" }, "MACs per byte moved"),
    svg("text", { transform: `translate(10 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, "MACs per cycle"),
  ];
  const ceilings = peaks.map(([bits, rate]) => [
    svg("path", { class: "roof", d: `M${Math.max(x.place(rate / fastest), LEFT)} ${y.place(rate)}H${right}` }),
    svg("text", { class: "halo end", x: right, y: y.place(rate) - 10 }, `${bits}-bit peak: ${whole(rate)}`),
  ]);
  const slopes = links.map(([name, rate]) => {
    const start = Math.max(x.low, y.low / rate);
    const [x0, y0, x1, y1] = [x.place(start), y.place(start * rate), x.place(peak / rate), y.place(peak)];
    const along = `translate(${x0} ${y0}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI})`;
    return [
      svg("path", { class: "roof", d: `M${x0} ${y0}L${x1} ${y1}` }),
      svg("text", { class: "halo", transform: along, x: 14, y: -5 }, `${name}: ${oneDecimal(rate)} B/cycle`),
    ];
  });
  const circles = dots.map((dot) => {
    Object.assign(dot, { x: x.place(dot.intensity), y: y.place(dot.rate) });
    return svg("circle", { class: `paint dot bound-${dot.layer.bound}`, cx: dot.x, cy: dot.y, r: dot.radius });
  });
  const parts = [scales.flat(), circles, ceilings.flat(), slopes.flat(), rooflineCursor];
  rooflineChart.replaceChildren(svg("svg", { width: "100%", height: ROOFLINE_HEIGHT }, ...parts));
  markSelectedDot();
}

function markSelectedDot() {
  const dot = dots.find((each) => each.layer === selected);
  filled(rooflineCursor, dot ? { cx: dot.x, cy: dot.y, r: dot.radius + 3 } : { r: 0 }, []);
}

function nearestDotLayer(event) {
  const { left, top } = rooflineChart.getBoundingClientRect();
  const distance = (dot) => Math.hypot(dot.x + left - event.clientX, dot.y + top - event.clientY);
  const nearest = dots.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  return distance(nearest) < 16 ? nearest.layer : null;
}

if (dots.length) {
  stepWithKeys(rooflineChart, () => dots.map((dot) => dot.layer));
  pointWith(rooflineChart, nearestDotLayer);
  selectionListeners.push(markSelectedDot);
  drawToWidth(rooflineChart, drawRoofline);
} else {
  rooflineChart.replaceWith(html("p", {}, "No convolution or matrix product runs on the C7x."));
}
