// The pieces that pages are made of.

import { repeat, search } from "./api.js";
import { h, patch } from "./dom.js";
import { UNKNOWN, count, visible } from "./format.js";

/** The most characters of a key or value that a table's cell holds. */
const CELL_CHARACTERS = 300;
/** After this a page says that it is waiting, so that old figures are not taken for fresh ones. */
const SLOW_MS = 6000;

export const address = (page, query = {}) => `#/${page}${search(query)}`;
export const link = (page, name) => h("a", { href: address(page, { name }) }, visible(name));
export const listed = (items) =>
  items.length ? items.map((item, index) => [index > 0 && ", ", item]) : UNKNOWN;
export const badge = (tone, text) => h("span.badge", { class: tone }, text);
export const tag = (text) => h("span.tag", text);

/** A count that stands out unless it is 0. */
export const alarming = (tone, number, format = count) =>
  h("span", { class: number > 0 && `toned ${tone}` }, format(number));

export function heading(title, { parent, aside } = {}) {
  document.title = `${title} · Logmill`;
  const up = parent && h("a.parent", { href: address(parent.toLowerCase()) }, parent);
  return h("header.heading", up, h("h1", visible(title)), aside);
}

export const card = (title, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title)), content);

export const notice = (tone, title, ...content) =>
  h(
    "div.notice",
    { class: tone, role: tone === "bad" ? "alert" : "status" },
    title && h("strong", title),
    content,
  );

/** A message of the node's, with the commands that it suggests set as code. */
export const prose = (message) =>
  visible(message)
    .split(/`(logmill [^`]*)`/)
    .map((part, index) => (index % 2 ? h("code", part) : part));

export const failure = (error) => notice("bad", error.status === 403 && "Not allowed", prose(error.message));

export const empty = (title, advice, command) =>
  h("div.empty", h("h3", title), h("p", advice), command && h("pre", command));

/** Each is `[label, figure, unit]`. */
export const stats = (...figures) =>
  h(
    "dl.stats",
    figures.map(([label, figure, unit]) =>
      h("div.card", h("dt", label), h("dd", figure, unit && h("small", unit))),
    ),
  );

/** Each is `[label, content]`, or false. */
export const facts = (...pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([label, content]) => [h("dt", label), h("dd", content)]),
  );

export const field = (label, control) => h("label.field", h("span", label), control);
export const checkbox = (label, control) => h("label.check", control, label);
export const input = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/** `options` maps values to labels. */
export const select = (attributes, options) =>
  h(
    "select",
    attributes,
    Object.entries(options).map(([value, label]) => h("option", { value }, label)),
  );

/** A key or value on one line. */
export function datum(text, kind) {
  if (text == null) return h("span.null", "null");
  const shown = visible(text.slice(0, CELL_CHARACTERS)).replaceAll("\n", "↵");
  const title = text.length > 24 && visible(text.slice(0, 10 * CELL_CHARACTERS));
  return h("span.datum.line", { class: kind, title }, shown, text.length > CELL_CHARACTERS && "…");
}

/**
 * Each column is `[title, item => content, class]`. `key` tells items apart across refreshes, and `detail` can
 * give content for a row of its own beneath one.
 */
export function table(columns, items, { key, detail, rowClass, tall } = {}) {
  const row = (item) => {
    const [id, more] = [key && `row ${key(item)}`, detail?.(item)];
    const cells = columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item)));
    return [
      h("tr", { "data-key": id, class: rowClass?.(item) }, cells),
      more && h("tr.detail", { "data-key": `under ${id}` }, h("td", { colspan: columns.length }, more)),
    ];
  };
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  return h(
    "div.scroll",
    { class: tall && "tall" },
    h("table", h("thead", h("tr", titles)), h("tbody", items.map(row))),
  );
}

/** Runs `refresh` again and again. Its latest failure shows in the element returned, above the last good data. */
export function watch(signal, refresh, interval) {
  const trouble = h("div");
  let hasFailed = false;
  const step = async () => {
    const waiting = () =>
      hasFailed || patch(trouble, notice("warn", null, "Waiting for the cluster to answer…"));
    const timer = setTimeout(waiting, SLOW_MS);
    const error = await refresh().then(
      () => null,
      (error) => error,
    );
    clearTimeout(timer);
    hasFailed = error !== null;
    if (!signal.aborted) patch(trouble, error && failure(error));
  };
  repeat(signal, step, interval);
  return trouble;
}
