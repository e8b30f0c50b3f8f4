// The layers of each piece of advice and each broken rule: their list, and the button that marks them.

const MOST_LISTED_AT_ONCE = 3,
  MOST_LISTED = 500;

function listLayers(list, card) {
  const items = [...card.layers]
    .slice(0, MOST_LISTED)
    .map(([index, text]) => html("li", {}, layerLink(layers[index]), " ", html("span", { class: "muted" }, text)));
  const rest = card.layers.size - items.length;
  list.replaceChildren(...items, rest ? html("li", {}, `and ${whole(rest)} more, which the table shows`) : "");
}

cards.forEach((card, index) => {
  const disclosure = byId(card.id).querySelector("details");
  if (!disclosure) return;
  const list = disclosure.querySelector("ul");
  disclosure.addEventListener("toggle", () => list.firstChild || listLayers(list, card));
  disclosure.open = card.layers.size <= MOST_LISTED_AT_ONCE;
  byId(card.id)
    .querySelector(".mark")
    .addEventListener("click", () => showLayers(() => (byId("mark").value = index)));
});
