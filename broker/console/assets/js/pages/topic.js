// One topic: its figures, records, partitions and settings.

import { call } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { bytes, compact, count } from "../format.js";
import { measureTopic, topicSeries } from "../progress.js";
import { badge, card, facts, heading, listed, stats, table, tag, watch } from "../widgets.js";
import { recordBrowser } from "./records.js";
import { topicHealth, topicTags } from "./topics.js";

export function topicPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const [aside, figures, records, details] = [h("div.aside"), h("div"), h("div"), h("div.pair")];
  const chart = new Chart("Throughput", "records written per second");
  // It starts afresh when the topic gains partitions, or is created anew.
  let browser = null;
  const trouble = watch(signal, async () => {
    const topic = await call("api/topic", { query: { name }, signal });
    patch(aside, topicHealth(topic), h("span", topicTags(topic)));
    patch(
      figures,
      stats(
        ["Written", compact(measureTopic(topic).perSecond), "records/s"],
        ["Offsets held", count(topic.held_offsets)],
        ["Size", bytes(topic.size_bytes)],
        ["Partitions", count(topic.partition_count)],
        ["Replicas", count(topic.replicas)],
      ),
    );
    const shape = `${topic.id} ${topic.partition_count}`;
    if (browser?.shape !== shape) {
      browser?.life.abort();
      browser = { shape, life: new AbortController() };
      records.replaceChildren(recordBrowser(topic, AbortSignal.any([signal, browser.life.signal])));
    }
    chart.draw([{ label: name, series: topicSeries(topic) }]);
    patch(details, card("Partitions", partitionTable(topic)), card("Settings", settings(topic)));
  });
  return [heading(name, { parent: "Topics", aside }), trouble, figures, records, chart.element, details];
}

const replica = (partition, node) =>
  partition.in_sync.includes(node) ? node : h("span.toned.warn", `${node} (behind)`);

const partitionTable = ({ partitions }) =>
  table(
    [
      ["Partition", (partition) => partition.partition],
      ["Leader", (partition) => partition.leader ?? badge("bad", "None")],
      ["Replicas", (partition) => listed(partition.replicas.map((node) => replica(partition, node)))],
      ["Start", (partition) => count(partition.start_offset), "number"],
      ["End", (partition) => count(partition.end_offset), "number"],
      ["Size", (partition) => bytes(partition.size_bytes), "number"],
    ],
    partitions,
    { tall: true },
  );

const settings = (topic) =>
  facts(
    ...topic.settings.map(({ name, value, is_default }) => [
      name,
      [h("code", value), !is_default && tag("set")],
    ]),
  );
