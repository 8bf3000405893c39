// Keeps each panel up to date with the server. The selection and the filters live in the URL's fragment.

import { draw, element } from "./panel.mjs";
import * as views from "./views.mjs";

const REFRESH_MILLISECONDS = 1000;
/** A process that is suspended accepts connections and answers none, so only a deadline shows it. */
const HEARTBEAT_DEADLINE_MILLISECONDS = 2000;
const DEADLINE_MILLISECONDS = 60_000;
const FILTERS = ["search", "troubled", "eventful"];

/** @type {views.Health} */
const health = { process: null, silentSince: null, refreshError: null };
let lastAnswer = Date.now();
let latestRefresh = 0;

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @param {number} [deadline]
 */
async function request(path, query, deadline = DEADLINE_MILLISECONDS) {
  const reply = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(deadline) }).catch(() => {
    throw new Error("Boathook does not answer.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

/** @type {(...target: Parameters<typeof request>) => Promise<any>} */
const get = async (...target) => (await request(...target)).json();

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (element(id));

/**
 * @param {string} [url]
 * @returns {views.Selection}
 */
function selected(url = location.href) {
  return Object.fromEntries(new URLSearchParams(new URL(url).hash.slice(1)));
}

function showHealth() {
  document.body.classList.toggle("stale", health.silentSince !== null || health.refreshError !== null);
  draw("trouble", views.trouble, health, null);
}

async function checkProcess() {
  try {
    health.process = await get("process", {}, HEARTBEAT_DEADLINE_MILLISECONDS);
    health.silentSince = null;
    lastAnswer = Date.now();
  } catch {
    health.silentSince = lastAnswer;
  }
  showHealth();
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    // A standby has nothing to show, and what it showed as the leader no longer holds.
    const isStandby = health.process?.isStandby;
    const controllers = isStandby ? [] : await get("controllers");
    /** @type {views.Selection} */
    const selection = { controller: controllers[0]?.id ?? "", ...selected() };
    const page = String(Math.max(0, Number.parseInt(selection.page, 10) || 0));
    const [parents, family, syncs] = await Promise.all([
      controllers.length ? get("parents", { ...selection, page }) : "",
      controllers.length && selection.key ? get("family", selection) : "Select a parent.",
      get("syncs", selection),
    ]);
    if (turn !== latestRefresh) return;
    draw("controllers", views.controllers, isStandby ? "None run on this replica." : controllers, selection);
    draw("parents", views.parents, parents, selection);
    draw("family", views.family, family, null);
    draw("syncs", views.syncs, syncs, selection);
    health.refreshError = null;
  } catch (error) {
    if (turn === latestRefresh) health.refreshError = messageOf(error);
  }
  showHealth();
}

/** A sync never changes, so it is fetched once and stays after it has left the history. */
async function showSync() {
  const { sync } = selected();
  const detail = sync ? await get(`syncs/${Number(sync)}`).catch(messageOf) : "Select a sync.";
  if (sync === selected().sync) draw("sync", views.sync, detail, saveCase);
}

/**
 * Downloads a sync as a test case, and says what came of it.
 * @param {views.Detail} sync
 */
async function saveCase(sync) {
  try {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await request(`syncs/${sync.number}/case`)).blob());
    link.download = `${sync.parent.split(/[ /]/).at(-1)}-${String(sync.number).slice(-4)}.yaml`;
    link.click();
    return `Saved as ${link.download}. Move it into the folder tests. ${sync.caseCaveat ?? ""}`;
  } catch (error) {
    return `Nothing was saved. ${messageOf(error)}`;
  }
}

/**
 * Shows what the URL selects. In a narrow window the panels stand below each other, so a new one is scrolled to.
 * @param {views.Selection} before
 */
async function navigate(before) {
  const now = selected();
  input("search").value = now.search ?? "";
  for (const id of ["troubled", "eventful"]) input(id).checked = now[id] === "true";
  await Promise.all([refresh(), showSync()]);
  if (now.sync && now.sync !== before.sync) {
    element("sync").scrollIntoView();
  } else if (now.key && now.key !== before.key) {
    element("parent").scrollIntoView();
  }
}

/** @param {string} id */
function applyFilter(id) {
  const { type, checked, value } = input(id);
  const fragment = new URLSearchParams({ ...selected(), [id]: type === "checkbox" ? String(checked) : value });
  if (!checked && (type === "checkbox" || !value)) fragment.delete(id);
  if (id !== "eventful") fragment.delete("page");
  history.replaceState(null, "", `#${fragment}`);
  refresh();
}

/** @param {() => Promise<void>} update */
async function repeat(update) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    await update();
  }
}

addEventListener("hashchange", (event) => navigate(selected(event.oldURL)));
for (const id of FILTERS) input(id).addEventListener("input", () => applyFilter(id));

await checkProcess();
repeat(checkProcess);
await navigate({});
repeat(refresh);
