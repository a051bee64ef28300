// The record browser: a page of a topic's records.
//
// A page lies between two cursors, each an offset for every partition. While live, it asks each second for the
// newest records after its own, so a busy topic costs the browser no more than a quiet one.

import { call, repeat } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, counted, time, visible } from "../format.js";
import { icon } from "../icons.js";
import { indented } from "../json.js";
import { datum, empty, facts, failure, field, input, select, table, tag } from "../widgets.js";

const LIVE_MS = 1000;
const FORMATS = {
  auto: "Detect",
  string: "Text",
  i64: "i64",
  i32: "i32",
  f64: "f64",
  bool: "bool",
  hex: "Hex",
};
const STARTS = { newest: "Newest", oldest: "Oldest", offset: "Offset", time: "Time" };
const EXAMPLES = { offset: "0", time: "2024-03-15 10:30" };

const idOf = ({ partition, offset }) => `${partition} ${offset}`;

export function recordBrowser(topic, signal) {
  const [list, trouble, footer] = [h("div"), h("div"), h("footer")];
  const partitions = Object.fromEntries(topic.partitions.map(({ partition }) => [partition, partition]));
  const partition = select({}, partitions);
  partition.prepend(h("option", { value: "" }, "All"));
  partition.value = "";
  const [start, keyFormat, valueFormat] = [select({}, STARTS), select({}, FORMATS), select({}, FORMATS)];
  const place = input({ "aria-label": "Where to start", hidden: true });
  const liveButton = h("button.end", {
    type: "button",
    onclick: () => (isLive ? setLive(false) : showNewest()),
  });
  const opened = new Set();
  let [page, isLive, loading, lastRange] = [null, false, null, null];

  function setLive(wanted) {
    isLive = wanted;
    liveButton.setAttribute("aria-pressed", isLive);
    patch(liveButton, icon(isLive ? "pause" : "play"), "Live");
    draw();
  }

  /** Replaces the page, or gives the answer to `merge` for that. A later call wins over an earlier one. */
  async function load(range, merge) {
    loading?.abort();
    const mine = (loading = new AbortController());
    const formats = { key_format: keyFormat.value, value_format: valueFormat.value };
    const query = { topic: topic.name, partition: partition.value || null, ...formats, ...range };
    if (!merge) lastRange = range;
    try {
      const answer = await call("api/records", { query, signal: AbortSignal.any([signal, mine.signal]) });
      page = merge ? merge(answer) : answer;
      patch(trouble);
    } catch (error) {
      if (mine.signal.aborted) return;
      if (!merge) page = null;
      patch(trouble, failure(error));
    }
    loading = null;
    draw();
  }

  // The lower cursor of a merged page is worked out from the records that stay on it.
  function withNewer(newer) {
    if (!isLive) return page;
    const hasGap = newer.from.some((offset, partition) => offset > page.to[partition]);
    if (hasGap) return newer;
    const all = [...newer.records, ...page.records];
    const [records, dropped] = [all.slice(0, newer.limit), all.slice(newer.limit)];
    const from = [...page.from];
    for (const { partition, offset } of dropped) from[partition] = Math.max(from[partition], offset + 1);
    return { ...newer, records, from, has_older: page.has_older || dropped.length > 0 };
  }

  function showStart() {
    opened.clear();
    place.hidden = !EXAMPLES[start.value];
    place.placeholder = EXAMPLES[start.value] ?? "";
    setLive(start.value === "newest");
    if (!place.hidden && !place.value) return place.focus();
    load(
      isLive
        ? { take: "newest" }
        : { take: "oldest", ...(!place.hidden && { [start.value]: place.value.trim() }) },
    );
  }

  function showNewest() {
    start.value = "newest";
    showStart();
  }

  function turn(label, isPossible, range) {
    const onclick = () => {
      if (!isPossible) return;
      setLive(false);
      load(range);
    };
    return h("button", { "aria-disabled": String(!isPossible), onclick }, label);
  }

  /** Opening a record stops the flow, which would carry it off the page. */
  function toggle(record) {
    if (!opened.delete(idOf(record))) opened.add(idOf(record));
    setLive(false);
  }

  function draw() {
    footer.hidden = !page;
    if (!page) return patch(list);
    const records = start.value === "newest" ? page.records : page.records.toReversed();
    patch(list, records.length ? recordTable(records, opened, toggle) : noRecords(topic, page, isLive));
    patch(
      footer,
      h("span.fill", counted(page.records.length, "record"), isLive && ", following the newest"),
      turn("Newer", page.has_newer || !isLive, { take: "oldest", from: page.to.join() }),
      turn("Older", page.has_older, { take: "newest", to: page.from.join() }),
    );
  }

  start.onchange = () => {
    place.value = "";
    showStart();
  };
  partition.onchange = showStart;
  keyFormat.onchange = valueFormat.onchange = () =>
    load(isLive || !page ? lastRange : { take: "newest", from: page.from.join(), to: page.to.join() });
  const onsubmit = (event) => {
    event.preventDefault();
    showStart();
  };
  showNewest();
  repeat(
    signal,
    async () => {
      if (!isLive || loading) return;
      await (page ? load({ take: "newest", from: page.to.join() }, withNewer) : load({ take: "newest" }));
    },
    LIVE_MS,
  );

  const controls = h(
    "form.controls",
    { onsubmit },
    field("Partition", partition),
    field("Start at", start),
    place,
    field("Keys as", keyFormat),
    field("Values as", valueFormat),
    liveButton,
  );
  return h(
    "section.card",
    { "aria-label": "Records" },
    h("header", h("h2", "Records")),
    controls,
    trouble,
    list,
    footer,
  );
}

function noRecords(topic, { has_older, has_newer, is_empty }, isLive) {
  if (!is_empty) return empty("No records here", `Try ${has_older || !has_newer ? "Older" : "Newer"}.`);
  const command = !topic.internal && `echo 'hello world' | logmill produce ${topic.name}`;
  return empty(
    "No records yet",
    isLive ? "They appear here as they are written." : "Turn on Live to wait for some.",
    command,
  );
}

const brief = (part, kind) => [datum(part?.text, kind), part && part.format !== "string" && tag(part.format)];

function whole(part) {
  if (!part) return datum(null);
  const note = [bytes(part.bytes), part.clipped && "only the start is shown; logmill consume prints it all"];
  return [
    h("span.datum.block", visible(indented(part.text))),
    h("span.muted", note.filter(Boolean).join(", ")),
  ];
}

function recordTable(records, opened, toggle) {
  const expander = (record) =>
    h(
      "button.plain.expand",
      {
        "aria-label": `Offset ${record.offset} of partition ${record.partition}`,
        "aria-expanded": String(opened.has(idOf(record))),
        onclick: () => toggle(record),
      },
      icon("chevron"),
    );
  const detail = (record) =>
    opened.has(idOf(record)) &&
    facts(
      ["Written", `${time(record.timestamp)} UTC, to partition ${record.partition}`],
      ["Key", whole(record.key)],
      ["Value", whole(record.value)],
      ...record.headers.map(({ key, value }) => ["Header", [datum(key, "short"), " = ", brief(value)]]),
      record.header_count > record.headers.length && [
        "Header",
        `and ${record.header_count - record.headers.length} more`,
      ],
    );
  return table(
    [
      ["", expander, "expander"],
      ["Time (UTC)", (record) => h("span.muted.number", time(record.timestamp)), "optional"],
      ["Partition", (record) => record.partition, "number optional"],
      ["Offset", (record) => record.offset, "number"],
      ["Key", (record) => brief(record.key, "short")],
      ["Value", (record) => brief(record.value), "wide"],
    ],
    records,
    { key: idOf, detail, tall: true },
  );
}
