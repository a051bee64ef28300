// The list of topics.

import { call } from "../api.js";
import { sparkline } from "../chart.js";
import { h, patch } from "../dom.js";
import { bytes, count, rate } from "../format.js";
import { measureTopic, topicSeries } from "../progress.js";
import { badge, checkbox, empty, heading, input, link, table, tag, watch } from "../widgets.js";

export function topicsPage({ signal }) {
  const list = h("section.card");
  let topics = [];
  const draw = () => {
    const matching = topics.filter(({ name }) =>
      name.toLowerCase().includes(filter.value.trim().toLowerCase()),
    );
    if (matching.length) patch(list, topicTable(matching));
    else if (topics.length) patch(list, empty("No topic matches", "Shorten the filter."));
    else patch(list, noTopics());
  };
  const filter = input({
    type: "search",
    class: "end",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput: draw,
  });
  const internal = input({ type: "checkbox" });
  const load = async () => {
    const wanted = internal.checked;
    const found = await call("api/topics", { query: { internal: wanted }, signal });
    if (wanted !== internal.checked) return;
    topics = found.map((topic) => ({ ...topic, ...measureTopic(topic) }));
    draw();
  };
  // The next refresh reports a failure.
  internal.onchange = () => load().catch(() => {});
  const aside = h("div.aside", filter, checkbox("Internal topics", internal));
  return [heading("Topics", { aside }), watch(signal, load), list];
}

export const noTopics = () =>
  empty(
    "No topics yet",
    "A topic is a log of records. Those that you may see appear here as soon as they exist.",
    "logmill topic create lines\necho 'hello world' | logmill produce lines",
  );

export function topicHealth({ leaderless, under_replicated }) {
  if (leaderless) return badge("bad", `${leaderless} without a leader`);
  return under_replicated ? badge("warn", `${under_replicated} under-replicated`) : badge("good", "In sync");
}

export const topicTags = (topic) => [topic.internal && tag("internal"), topic.compacted && tag("compacted")];

const topicTable = (topics) =>
  table(
    [
      ["Topic", (topic) => [link("topic", topic.name), topicTags(topic)]],
      ["State", topicHealth],
      ["Partitions", (topic) => count(topic.partition_count), "number"],
      ["Replicas", (topic) => count(topic.replicas), "number"],
      ["Offsets held", (topic) => count(topic.held_offsets), "number"],
      ["Size", (topic) => bytes(topic.size_bytes), "number"],
      ["Written", (topic) => rate(topic.perSecond), "number"],
      ["Trend", (topic) => sparkline(topicSeries(topic)), "trend"],
    ],
    topics,
    { key: (topic) => topic.name },
  );
