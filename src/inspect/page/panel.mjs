// Redraws one panel of the page, without taking the keyboard's focus away.

/** What each panel was last drawn from. One that is unchanged is left alone, so that it keeps its text selection. */
const drawn = new Map();

/** @param {string} id */
export function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Links with the same `data-key` stand for the same thing, so the focus moves from the old one to the new one.
 * @template T, C
 * @param {string} id
 * @param {(data: T, context: C) => Node[]} view
 * @param {T} data
 * @param {C} context
 */
export function draw(id, view, data, context) {
  const source = JSON.stringify([data, context]);
  if (drawn.get(id) === source) return;
  drawn.set(id, source);

  const panel = element(id);
  const focused = panel.contains(document.activeElement) ? document.activeElement : null;
  panel.replaceChildren(...view(data, context));
  if (focused) {
    const links = [...panel.querySelectorAll("a")];
    const successor = links.find((link) => link.dataset.key === focused.getAttribute("data-key")) ?? links[0];
    successor?.focus({ preventScroll: true });
  }
}
