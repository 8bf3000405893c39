// Keeps each panel abreast of the server. What is selected lives in the URL's fragment.

import * as views from "./views.mjs";

const REFRESH_MILLISECONDS = 1000;

/** What each panel was last drawn from. One that is unchanged keeps its focus and selection. */
const drawn = new Map();
let latestRefresh = 0;

const search = /** @type {HTMLInputElement} */ (element("search"));
const eventful = /** @type {HTMLInputElement} */ (element("eventful"));

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @returns {Promise<any>}
 */
async function get(path, query) {
  const reply = await fetch(`api/${path}?${new URLSearchParams(query)}`);
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/**
 * @template T
 * @param {string} id
 * @param {T} data
 * @param {views.Selection} selection
 * @param {(data: T, selection: views.Selection) => Node[]} view
 */
function draw(id, data, selection, view) {
  const source = JSON.stringify([data, selection]);
  if (drawn.get(id) !== source) {
    drawn.set(id, source);
    element(id).replaceChildren(...view(data, selection));
  }
}

/** @returns {views.Selection} */
function selected() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const controllers = await get("controllers");
    /** @type {views.Selection} */
    const selection = { controller: controllers[0]?.id ?? "", ...selected() };
    const [parents, family, syncs] = await Promise.all([
      get("parents", { ...selection, search: search.value.trim() }),
      selection.key ? get("family", selection) : undefined,
      get("syncs", { ...selection, eventful: String(eventful.checked) }),
    ]);
    if (turn !== latestRefresh) return;
    draw("controllers", controllers, selection, views.controllers);
    draw("parents", parents, selection, views.parents);
    draw("family", family, selection, views.family);
    draw("syncs", syncs, selection, views.syncs);
    element("trouble").textContent = "";
  } catch (error) {
    element("trouble").textContent = error instanceof TypeError ? "Boathook does not answer." : String(error);
  }
}

/** A sync never changes, so it is fetched once and stays after it has left the history. */
async function showSync() {
  const { sync } = selected();
  const detail = sync && (await get(`syncs/${Number(sync)}`).catch((error) => error.message));
  if (sync === selected().sync) draw("sync", detail, {}, views.sync);
}

addEventListener("hashchange", () => Promise.all([refresh(), showSync()]));
eventful.addEventListener("change", refresh);
search.addEventListener("input", () => {
  history.replaceState(null, "", `#${new URLSearchParams({ ...selected(), page: "0" })}`);
  refresh();
});

showSync();
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
}
