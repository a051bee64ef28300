// Looking up rows in the stores of jobs, through the same route that scripts use.

import { call, lines } from "../api.js";
import { h, patch, throttled } from "../dom.js";
import { counted, time, visible } from "../format.js";
import { fields, indented, plain } from "../json.js";
import {
  address,
  badge,
  checkbox,
  datum,
  empty,
  failure,
  field,
  heading,
  input,
  link,
  select,
  table,
  watch,
} from "../widgets.js";
import { FIRST_JOB } from "./jobs.js";

const MAX_ROWS = 200;
const MODES = { all: "All rows", key: "One key", prefix: "Prefix", range: "Range" };
/** The route's conditions, each with its label and the mode that has it. Those without are for windows. */
const CONDITIONS = {
  key: ["Key", "key"],
  prefix: ["Keys start with", "prefix"],
  from_key: ["From key", "range"],
  before_key: ["Before key", "range"],
  from_time: ["Windows from (UTC)"],
  before_time: ["Windows before (UTC)"],
};

export function tablesPage({ query, signal }) {
  const content = h("div.stack");
  const waiting = new AbortController();
  const trouble = watch(AbortSignal.any([signal, waiting.signal]), async () => {
    const stores = (await call("api/jobs", { signal })).flatMap((job) =>
      job.stores.filter((store) => store.readable).map((store) => ({ ...store, job: job.name })),
    );
    if (!stores.length) {
      const advice =
        "A job that counts, sums or joins keeps its state in tables, which can be read here while it runs.";
      return patch(content, h("section.card", empty("No tables yet", advice, FIRST_JOB)));
    }
    // Stores of raw bytes are mostly an operator's own, and of less interest.
    stores.sort((one, other) => (one.value_format === "bytes") - (other.value_format === "bytes"));
    waiting.abort();
    content.replaceChildren(
      ...lookup(new Map(stores.map((store) => [`${store.job}/${store.name}`, store])), query, signal),
    );
  });
  return [heading("Tables"), trouble, content];
}

function lookup(stores, query, signal) {
  const choice = select({}, Object.fromEntries([...stores.keys()].map((name) => [name, visible(name)])));
  const mode = select({}, MODES);
  const follow = input({ type: "checkbox" });
  const conditions = Object.entries(CONDITIONS).map(([name, [label, forMode]]) => {
    const control = input({ value: query.get(name), placeholder: !forMode && "2024-03-15 10:30" });
    if (forMode && query.has(name)) mode.value = forMode;
    return { name, forMode, control, element: field(label, control) };
  });
  const results = h("section.card", { "aria-label": "Rows" });
  let running = new AbortController();

  function arrange() {
    for (const { forMode, element } of conditions) {
      element.hidden = forMode ? forMode !== mode.value : stores.get(choice.value).kind !== "window";
    }
  }

  function run() {
    arrange();
    running.abort();
    running = new AbortController();
    // The empty text is a key like any other.
    const given = conditions.filter(
      ({ name, element, control }) => !element.hidden && (control.value || name === "key"),
    );
    const filter = Object.fromEntries(given.map(({ name, control }) => [name, control.value]));
    history.replaceState(null, "", address("tables", { table: choice.value, ...filter }));
    showRows(
      results,
      stores.get(choice.value),
      filter,
      follow.checked,
      AbortSignal.any([signal, running.signal]),
    );
  }

  choice.onchange = follow.onchange = run;
  mode.onchange = () => (mode.value === "all" ? run() : arrange());
  const onsubmit = (event) => {
    event.preventDefault();
    run();
  };
  const wanted = query.get("table") ?? choice.value;
  if (stores.has(wanted)) {
    choice.value = wanted;
    run();
  } else {
    arrange();
    patch(
      results,
      empty(`There is no table ${visible(wanted)}`, "Its job may have been deleted. Choose another."),
    );
  }
  const form = h(
    "form.controls",
    { onsubmit },
    field("Table", choice),
    field("Find", mode),
    conditions.map(({ element }) => element),
    h("button.primary", "Look up"),
    checkbox("Follow changes", follow),
  );
  return [h("section.card", form), results];
}

/** While following, rows change in place, and keys beyond the first `MAX_ROWS` are left out. */
async function showRows(results, store, filter, follow, signal) {
  const rows = new Map();
  let [hasMore, isDone, error] = [false, false, null];
  const draw = () => {
    if (signal.aborted) return;
    const size = `${hasMore ? "The first " : ""}${counted(rows.size, "row")}`;
    patch(
      results,
      h(
        "header",
        h("h2", size, hasMore && h("span.muted", "; narrow the search for others")),
        follow && !isDone && badge("good", "Following"),
        h(
          "span.muted.end",
          `${store.kind} store of `,
          link("job", store.job),
          `, ${store.key_format} to ${store.value_format}`,
        ),
      ),
      error && failure(error),
      rows.size ? rowTable(store, [...rows.values()]) : !error && (isDone || follow) && noRows(filter),
    );
  };
  const drawSoon = throttled(draw);
  drawSoon();
  try {
    const path = `v1/tables/${encodeURIComponent(store.job)}/${encodeURIComponent(store.name)}`;
    for await (const batch of lines(path, {
      query: { ...filter, ...(follow ? { follow } : { limit: MAX_ROWS + 1 }) },
      signal,
    })) {
      for (const row of batch.map(fields)) {
        if (row.has("error")) throw new Error(JSON.parse(row.get("error")).message);
        // Keys that are not UTF-8 can look alike, so rows go by their keys only when they have to.
        const id = follow
          ? `${row.get("window_start")} ${row.get("window_end")} ${row.get("key")}`
          : rows.size;
        if (row.get("value") === "null" && follow) rows.delete(id);
        else if (rows.has(id) || rows.size < MAX_ROWS) rows.set(id, row.set("id", id));
        else hasMore = true;
      }
      drawSoon();
    }
  } catch (cause) {
    error = cause;
  }
  isDone = true;
  draw();
}

const noRows = (filter) =>
  Object.keys(filter).length
    ? empty("No row matches", "Keys are matched exactly, and compared as bytes.")
    : empty("This table is empty", "Rows appear once its job has read some input.");

function rowTable(store, rows) {
  const isNumber = ["i32", "i64", "f64"].includes(store.value_format);
  const value = (row) =>
    rows.length === 1 && !isNumber
      ? h("span.datum.block", visible(indented(plain(row.get("value")) ?? "null")))
      : datum(plain(row.get("value")));
  // A row alone is shown whole, so each key leads to its own lookup.
  const key = (row) => {
    const text = store.key_format === "json" ? row.get("key") : plain(row.get("key"));
    const href = address("tables", { table: `${store.job}/${store.name}`, key: text });
    // The form could not hold such a key, and would look up another.
    return /[\n\r\ufffd]/.test(text) ? datum(text) : h("a", { href }, datum(text));
  };
  const windows = [
    ["Window start (UTC)", (row) => time(row.get("window_start"))],
    ["Window end (UTC)", (row) => time(row.get("window_end"))],
  ];
  return table([["Key", key], ...(store.kind === "window" ? windows : []), ["Value", value, "wide"]], rows, {
    key: (row) => row.get("id"),
    tall: true,
  });
}
