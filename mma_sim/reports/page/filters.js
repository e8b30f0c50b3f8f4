// Which layers the table lists, and which of them a card has marked.

const LARGEST_KERNEL = 11; // a larger `80x80` means a shape, unless the network has such a kernel
const kernels = new Set(layers.flatMap((layer) => layer.settings));
const operatorsOf = (layer) => [layer.op, layer.label.split(" ")[0]].map((op) => op.toLowerCase());
const operators = new Set(layers.flatMap(operatorsOf));
const filterListeners = [];

for (const layer of layers) {
  layer.nameText = [layer.name, layer.module_path, ...layer.onnx_names].join("\n").toLowerCase();
}

// Each word is one kind of test, so that `1x1` never matches a shape, nor `d4` a name.
function wordTest(word) {
  const [, field, text] = word.match(/^(?:(name|shape):)?(.*)$/);
  const sizes = text.split("x").filter(Boolean);
  const hasShape = (layer) => `x${layer.output_shape}x`.includes(`x${sizes.join("x")}x`);
  if (field) return field === "name" ? (layer) => layer.nameText.includes(text) : hasShape;
  const isKernel = /^\d+x\d+$/.test(word) && (kernels.has(word) || sizes.every((size) => size <= LARGEST_KERNEL));
  if (isKernel || /^[sdg]\d+$/.test(word)) return (layer) => layer.settings.includes(word);
  if (/^\d+x(\d+x?)*$/.test(word)) return hasShape;
  if (operators.has(word)) return (layer) => operatorsOf(layer).includes(word);
  return (layer) => layer.nameText.includes(word) || operatorsOf(layer).some((op) => op.startsWith(word));
}

const markedCard = () => cards[byId("mark").value];

function filteredLayers() {
  const tests = byId("filter").value.toLowerCase().replaceAll("×", "x").split(/[\s,]+/).filter(Boolean).map(wordTest);
  const [unit, bound, cause] = ["unit", "bound", "cause"].map((key) => byId(`filter-${key}`).value);
  if (unit) tests.push((layer) => layer.unit === unit);
  if (bound) tests.push((layer) => layer.bound === bound);
  if (cause) tests.push((layer) => layer.causes.some(([name]) => name === cause));
  if (byId("filter-overflow")?.checked) tests.push((layer) => layer.overflow_bytes > 0);
  const card = markedCard();
  if (card && byId("filter-marked").checked) tests.push((layer) => card.layers.has(layer.index));
  return layers.filter((layer) => tests.every((test) => test(layer)));
}

function applyFilters() {
  byId("filter-marked").disabled = !markedCard();
  for (const listener of filterListeners) listener();
}

// Clears the filters, lets `choose` set some, and takes the reader to the table.
function showLayers(choose) {
  byId("filters").reset();
  choose();
  applyFilters();
  select(rows[0]);
  revealSelectedNode(graphBox.clientHeight / 3);
  byId("layers").scrollIntoView();
  byId("layer-table").focus({ preventScroll: true });
}

const causeNames = [...new Set(layers.flatMap((layer) => layer.causes.map(([name]) => name)))];
byId("filter-cause").append(...causeNames.sort(compareText).map((name) => new Option(name)));
byId("mark").append(...cards.map((card, index) => new Option(card.title, index)));
byId("filters").addEventListener("input", applyFilters);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
// After Back, the browser fills the boxes in only once the page has loaded, and sends no input event.
addEventListener("pageshow", () => setTimeout(applyFilters));
