// Turns the server's JSON into elements. Text from the cluster only ever becomes text nodes.

/**
 * @typedef {Record<string, string>} Selection
 * @typedef {{id: string, reason: string, message: string, parents: number, failing: number}} Controller
 * @typedef {{total: number, pages: number, items: {kind: string, key: string, isFailing: boolean}[]}} Parents
 * @typedef {{kind: string, key: string, state: string, notes: string[], problems: string[], children: Member[], more: number}} Member
 * @typedef {{number: number, parent: string, started: number, milliseconds: number, trigger: string, actions: string[], more: number, error: ?string}} Summary
 * @typedef {{title: string, diff: string, error: ?string}} Step
 * @typedef {{hook: string, milliseconds: number, request: string, reply: string}} Call
 * @typedef {Summary & {steps: Step[], calls: Call[], warnings: string[], waits: string[]}} Detail
 */

const STEPS_UNFOLDED = 10;

/** @type {Record<string, string>} */
const TONES = { Running: "good", Ready: "good", Starting: "wait", Paused: "wait", NotReady: "wait", Waiting: "wait", Terminating: "wait" };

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
 * @param {Selection} target
 * @param {boolean} isCurrent
 * @param {...(Node | string | null | false)} content
 */
function row(target, isCurrent, ...content) {
  return h("a", { class: "row", href: href(target), "aria-current": String(isCurrent) }, ...content);
}

/**
 * @param {Controller[]} all
 * @param {Selection} selection
 */
export function controllers(all, selection) {
  const rows = all.map(({ id, reason, message, parents, failing }) => {
    const [kind, name] = id.split("/");
    return row(
      { controller: id },
      id === selection.controller,
      h("b", {}, name, " "),
      h("span", { class: TONES[reason] ?? "bad" }, reason),
      h("small", {}, `${kind} · parents: ${parents.toLocaleString()}`),
      failing > 0 && h("small", { class: "bad" }, `failing: ${failing.toLocaleString()}`),
      h("small", { class: "bad" }, message),
    );
  });
  return rows.length ? rows : hint("There are no controllers.");
}

/**
 * @param {Parents} found
 * @param {Selection} selection
 */
export function parents({ total, pages, items }, selection) {
  const page = Number(selection.page ?? 0);
  /** @type {(to: number, text: string) => HTMLElement | false} */
  const turn = (to, text) => to >= 0 && to < pages && h("a", { class: "button", href: href({ ...selection, page: String(to) }) }, text);
  const place = h("small", {}, `${page + 1} of ${pages} (${total.toLocaleString()})`);
  const pager = pages > 1 || page > 0 ? [h("div", { class: "pager" }, turn(page - 1, "Back"), place, turn(page + 1, "Next"))] : [];
  const rows = items.map(({ kind, key, isFailing }) =>
    row(
      { controller: selection.controller, page: String(page), kind, key },
      kind === selection.kind && key === selection.key,
      h("span", { class: "faint" }, kind, " "),
      key,
      isFailing && h("span", { class: "bad" }, " failing"),
    ),
  );
  return total ? [...pager, ...rows] : hint("There are no such parents.");
}

/**
 * @param {Member} node
 * @returns {HTMLElement}
 */
function member({ kind, key, state, notes, problems, children, more }) {
  const card = h(
    "div",
    { class: `card ${problems.length ? "bad" : (TONES[state] ?? "bad")}` },
    h("b", {}, kind),
    h("code", {}, key),
    state,
    ...notes.map((note) => h("small", {}, note)),
    ...problems.map((problem) => h("small", { class: "bad" }, problem)),
  );
  return h("li", {}, card, h("ul", {}, ...children.map(member), more > 0 && h("li", { class: "faint" }, `and ${more} more`)));
}

/** @param {Member | null | undefined} root */
export function family(root) {
  if (root === undefined) return hint("Select a parent.");
  return root ? [h("ul", { class: "tree" }, member(root))] : hint("This parent is gone.");
}

/**
 * @param {Summary[]} all
 * @param {Selection} selection
 */
export function syncs(all, selection) {
  const rows = all.map((sync) =>
    row(
      { ...selection, sync: String(sync.number) },
      String(sync.number) === selection.sync,
      h("small", {}, `${when(sync)} · ${sync.parent}`),
      sync.actions.join(", ") + (sync.more ? ` and ${sync.more} more` : ""),
      !sync.actions.length && !sync.error && h("span", { class: "faint" }, "nothing to do"),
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
 * Its content is made when it opens, since a sync can have thousands of steps.
 * @param {string} title
 * @param {boolean} isOpen
 * @param {() => Node} content
 */
function fold(title, isOpen, content) {
  const element = h("details", isOpen ? { open: "" } : {}, h("summary", {}, title));
  element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}

/** @param {Detail | string | undefined} detail A string says why there is none. */
export function sync(detail) {
  if (typeof detail !== "object") return [h("h2", {}, "Sync"), ...hint(detail ?? "Select a sync.")];
  const { number, steps, calls } = detail;
  const file = `${detail.parent.split(/[ /]/).at(-1)}-${number}.yaml`;
  const save = h("a", { id: "save", class: "button", href: `api/syncs/${number}/case`, download: file }, "Save as a test case");
  const actions = steps.flatMap((step) => [
    fold(step.title, steps.length <= STEPS_UNFOLDED, () => (step.diff ? diff(step.diff) : hint("No field changes.")[0])),
    h("small", { class: "bad" }, step.error),
  ]);
  return [
    h("h2", {}, `Sync of ${detail.parent}`, save),
    h("small", {}, `${when(detail)} · trigger: ${detail.trigger}`),
    h("p", { class: "bad" }, detail.error),
    ...[...detail.warnings, ...detail.waits].map((text) => h("p", { class: "wait" }, text)),
    ...calls.flatMap((call) => [
      h("h3", {}, `The ${call.hook} hook `, h("span", { class: "faint" }, duration(call))),
      fold("Request", false, () => h("pre", {}, call.request)),
      fold("Reply", false, () => h("pre", {}, call.reply)),
    ]),
    h("h3", {}, "Actions"),
    ...(steps.length ? actions : hint("None.")),
  ];
}
