// Turns the server's JSON into elements. Text from the cluster only ever becomes text nodes.
// Where a view takes a string in place of its data, the string says why there is none.

/**
 * @typedef {Record<string, string>} Selection
 * @typedef {{state: "Starting" | "Listening"} | {state: "Down", failure: string}} HookState
 * @typedef {{isStandby: boolean, hook: HookState, fileError: ?string}} Process
 * @typedef {{process: ?Process, silentSince: ?number, refreshError: ?string}} Health
 * @typedef {{phase: string, version: string, message: string}} Rollout
 * @typedef {{id: string, reason: string, message: string, parents: ?number, failing: number, notReady: number, paused: number, heldDeletions: number, rollout: ?Rollout}} Controller
 * @typedef {{total: number, page: number, pages: number, items: {kind: string, key: string, state: string, version: ?string}[]}} Parents
 * @typedef {{kind: string, key: string, state: string, notes: string[], problems: string[], warnings: string[], children: Member[], more: number}} Member
 * @typedef {{number: number, parent: string, started: number, milliseconds: number, trigger: string, actions: string[], more: number, error: ?string, warningCount: number}} Summary
 * @typedef {{title: string, diff: string, error: ?string}} RecordedWrite
 * @typedef {{hook: string, milliseconds: number, request: string, reply: string, console: string[]}} Call
 * @typedef {Summary & {writes: RecordedWrite[], calls: Call[], warnings: string[], waits: string[], caseCaveat: ?string}} Detail
 */

const WRITES_UNFOLDED = 10;

/** @type {Record<string, string>} */
const TONES = { Running: "good", Ready: "good", Starting: "wait", Paused: "wait", NotReady: "wait", Waiting: "wait", Terminating: "wait" };

/** @type {Record<string, string>} */
const ROLLOUT_TONES = { Complete: "faint", RollingOut: "wait", Paused: "wait" };

/** @type {Record<string, string>} */
const MARKS = { Failing: " failing", NotReady: " not ready", Paused: " paused" };

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string | null | false)} content
 */
function h(tag, attributes, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const part of content) if (part) element.append(part);
  return element;
}

/** @param {string} text */
const hint = (text) => [h("p", { class: "faint" }, text)];

/** @param {Selection} selection */
const href = (selection) => `#${new URLSearchParams(selection)}`;

/** @param {{milliseconds: number}} timed */
const duration = ({ milliseconds }) => `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;

/** @param {Summary} sync */
const when = (sync) => `${new Date(sync.started).toLocaleTimeString()} · ${duration(sync)}`;

/**
 * @param {string} key Tells the row from the others in its panel, also after a redraw.
 * @param {Selection} target
 * @param {boolean} isCurrent
 * @param {...(Node | string | null | false)} content
 */
function row(key, target, isCurrent, ...content) {
  return h("a", { class: "row", href: href(target), "data-key": key, "aria-current": String(isCurrent) }, ...content);
}

/**
 * @param {Selection} selection
 * @param {...string} names
 */
const without = (selection, ...names) => Object.fromEntries(Object.entries(selection).filter(([name]) => !names.includes(name)));

/** @param {Health} health */
export function trouble({ process, silentSince, refreshError }) {
  /** @type {(tone: string, title: string, detail?: string) => HTMLElement} */
  const notice = (tone, title, detail) => h("div", { class: tone }, h("p", {}, title), detail ? h("pre", {}, detail) : null);
  if (silentSince !== null) {
    return [notice("bad", `Boathook has not answered since ${new Date(silentSince).toLocaleTimeString()}. This page is out of date.`)];
  }
  const notices = [];
  if (refreshError) notices.push(notice("bad", `This page is out of date. ${refreshError}`));
  if (process?.isStandby) notices.push(notice("wait", "This replica is on standby, and runs no controllers. Open the inspector of the one that holds the Lease."));
  if (process?.hook.state === "Down") notices.push(notice("bad", "The hook is down, so nothing is synced until the next edit.", process.hook.failure));
  if (process?.hook.state === "Starting") notices.push(notice("wait", "The hook is starting."));
  if (process?.fileError) notices.push(notice("bad", "The files have a mistake, so the last edit is not applied.", process.fileError));
  return notices;
}

/**
 * @param {Controller[] | string} all
 * @param {Selection} selection
 */
export function controllers(all, selection) {
  if (typeof all === "string") return hint(all);
  /** @type {(tone: string, title: string, count: number) => HTMLElement | false} */
  const tally = (tone, title, count) => count > 0 && h("small", { class: tone }, `${title}: ${count.toLocaleString()}`);
  const rows = all.map(({ id, reason, message, parents, failing, notReady, paused, heldDeletions, rollout }) => {
    const [kind, name] = id.split("/");
    return row(
      id,
      { ...without(selection, "page", "kind", "key", "sync"), controller: id },
      id === selection.controller,
      h("b", {}, name, " "),
      h("span", { class: TONES[reason] ?? "bad" }, reason),
      h("small", {}, kind, parents !== null && ` · parents: ${parents.toLocaleString()}`),
      tally("bad", "failing", failing),
      tally("bad", "deletions held", heldDeletions),
      tally("wait", "not ready", notReady),
      tally("wait", "paused", paused),
      rollout && h("small", { class: ROLLOUT_TONES[rollout.phase] ?? "bad" }, rollout.message || `hooks at version ${rollout.version}`),
      h("small", { class: "bad" }, message),
    );
  });
  return rows.length ? rows : hint("There are no controllers.");
}

/**
 * @param {Parents | string} found
 * @param {Selection} selection
 */
export function parents(found, selection) {
  if (typeof found === "string") return hint(found);
  const { total, page, pages, items } = found;
  /** @type {(to: number, text: string) => HTMLElement | false} */
  const turn = (to, text) =>
    to >= 0 && to < pages && h("a", { class: "button", href: href({ ...selection, page: String(to) }), "data-key": text }, text);
  const place = h("small", {}, `${page + 1} of ${pages} (${total.toLocaleString()})`);
  const pager = pages > 1 ? [h("div", { class: "pager" }, turn(page - 1, "Back"), place, turn(page + 1, "Next"))] : [];
  const rows = items.map(({ kind, key, state, version }) =>
    row(
      `${kind} ${key}`,
      { ...without(selection, "sync"), kind, key },
      kind === selection.kind && key === selection.key,
      h("span", { class: "faint" }, kind, " "),
      key,
      h("span", { class: TONES[state] ?? "bad" }, MARKS[state]),
      version && h("small", {}, `version ${version}`),
    ),
  );
  return total ? [...pager, ...rows] : hint("There are no such parents.");
}

/**
 * @param {Member} node
 * @returns {HTMLElement}
 */
function member({ kind, key, state, notes, problems, warnings, children, more }) {
  const card = h(
    "div",
    { class: `card ${problems.length ? "bad" : (TONES[state] ?? "bad")}` },
    h("b", {}, kind),
    h("code", {}, key),
    state,
    ...notes.map((note) => h("small", {}, note)),
    ...problems.map((problem) => h("small", { class: "bad" }, problem)),
    ...warnings.map((warning) => h("small", { class: "wait" }, warning)),
  );
  return h("li", {}, card, h("ul", {}, ...children.map(member), more > 0 && h("li", { class: "faint" }, `and ${more} more`)));
}

/** @param {{root: Member, hint: ?string} | string} tree */
export function family(tree) {
  if (typeof tree === "string") return hint(tree);
  return [h("ul", { class: "tree" }, member(tree.root)), ...(tree.hint ? hint(tree.hint) : [])];
}

/**
 * @param {Summary[]} all
 * @param {Selection} selection
 */
export function syncs(all, selection) {
  const rows = all.map((sync) =>
    row(
      String(sync.number),
      { ...selection, sync: String(sync.number) },
      String(sync.number) === selection.sync,
      h("small", {}, `${when(sync)} · ${sync.parent}`),
      sync.actions.join(", ") + (sync.more ? ` and ${sync.more} more` : ""),
      !sync.actions.length && !sync.error && h("span", { class: "faint" }, "nothing to do"),
      sync.warningCount > 0 && h("small", { class: "wait" }, `warnings: ${sync.warningCount}`),
      h("small", { class: "bad" }, sync.error),
    ),
  );
  return rows.length ? rows : hint("The history has no such sync.");
}

/** @param {string} text */
function diff(text) {
  const element = h("pre", {});
  // The first two lines name the object again.
  for (const line of text.split(/^/m).slice(2)) {
    element.append(h("span", { class: { "+": "good", "-": "bad", "@": "faint" }[line[0]] ?? "" }, line));
  }
  return element;
}

/**
 * Its content is made when it opens, since a sync can have thousands of writes.
 * @param {string} title
 * @param {boolean} isOpen
 * @param {() => Node} content
 */
function fold(title, isOpen, content) {
  const element = h("details", isOpen ? { open: "" } : {}, h("summary", {}, title));
  element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}

/**
 * @param {Detail | string} detail
 * @param {(detail: Detail) => Promise<string>} saveCase Returns what came of it.
 */
export function sync(detail, saveCase) {
  if (typeof detail === "string") return [h("h2", {}, "Sync"), ...hint(detail)];
  const { writes, calls } = detail;
  const save = h("button", { id: "save", class: "button" }, "Save as a test case");
  const saved = h("p", { id: "saved", class: "wait", role: "status" });
  save.addEventListener("click", async () => saved.replaceChildren(await saveCase(detail)));
  const actions = writes.flatMap((write) => [
    fold(write.title, writes.length <= WRITES_UNFOLDED, () => (write.diff ? diff(write.diff) : hint("No field changes.")[0])),
    h("small", { class: "bad" }, write.error),
  ]);
  return [
    h("h2", {}, `Sync of ${detail.parent}`, save),
    saved,
    h("small", {}, `${when(detail)} · trigger: ${detail.trigger}`),
    h("p", { class: "bad" }, detail.error),
    ...[...detail.warnings, ...detail.waits].map((text) => h("p", { class: "wait" }, text)),
    ...calls.flatMap((call) => [
      h("h3", {}, `The ${call.hook} hook `, h("span", { class: "faint" }, duration(call))),
      fold("Request", false, () => h("pre", {}, call.request)),
      fold("Reply", false, () => h("pre", {}, call.reply)),
      ...(call.console.length ? [fold("Console", true, () => h("pre", {}, call.console.join("\n")))] : []),
    ]),
    h("h3", {}, "Actions"),
    ...(writes.length ? actions : hint("None.")),
  ];
}
