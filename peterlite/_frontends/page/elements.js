// Making and changing elements. Text reaches them only as text nodes.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Sets an element's text, and hides it while it has none.
export function say(node, text) {
  if (node.textContent !== (text || "")) node.textContent = text || "";
  node.hidden = !text;
}

// Makes an event handler that shows the failure of `action` in the element `where`.
export const reporting = (action, where = "banner") => async (event) => {
  event?.preventDefault();
  try {
    say($(where), "");
    await action(event);
  } catch (error) {
    say($(where), error.message);
    $(where).scrollIntoView({ block: "nearest" });
  }
};

// Gives `parent` one child for each item. A child lasts as long as its item's `id`, because
// replacing it would lose the focus, or a click that has begun.
export function reconcile(parent, items, make, update = () => {}) {
  const focused = document.activeElement;
  const old = new Map([...parent.children].map((node) => [node.dataset.id, node]));
  const wanted = new Set(items.map((item) => item.id));
  for (const [id, node] of old) if (!wanted.has(id)) node.remove();
  items.forEach((item, index) => {
    const node = old.get(item.id) ?? make(item);
    node.dataset.id = item.id;
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    update(node, item);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // it was moved
}

// The second click of a double-click would land on whatever the first one has put there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
