// The first page: health, throughput and nodes.

import { call } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { UNKNOWN, bytes, compact, count, sum } from "../format.js";
import { measureTopic, topicSeries } from "../progress.js";
import { points } from "../series.js";
import { alarming, badge, card, heading, link, notice, stats, table, tag, watch } from "../widgets.js";

const MAX_LINES = 6;

export function clusterPage({ signal }) {
  const [aside, problems, figures, nodes] = [h("div.aside"), h("div"), h("div"), h("div")];
  const chart = new Chart("Throughput", "records written per second, by topic", {
    large: true,
    whenEmpty: "Topics appear here once there are some.",
  });
  // Either can be missing, since a user may see topics but not nodes.
  let [cluster, topics] = [null, null];
  const drawFigures = () => patch(figures, summary(cluster, topics));
  const loadCluster = async () => {
    cluster = await call("api/cluster", { signal }).catch((error) => {
      patch(aside, error.status !== 403 && badge("bad", "Unknown"));
      throw error;
    });
    patch(aside, health(cluster), h("span.muted.mono.end", `cluster ${cluster.id}`));
    patch(problems, cluster.problems.length > 0 && notice("warn", "Needs attention", cluster.problems.join("\n")));
    patch(nodes, card("Nodes", nodeTable(cluster)));
    drawFigures();
  };
  const loadTopics = async () => {
    topics = (await call("api/topics", { signal })).map((topic) => ({ ...topic, ...measureTopic(topic) }));
    chart.draw(busiest(topics).map((topic) => ({ label: link("topic", topic.name), series: topicSeries(topic) })));
    drawFigures();
  };
  const trouble = watch(signal, async () => {
    const failed = (await Promise.allSettled([loadCluster(), loadTopics()])).find(({ reason }) => reason);
    if (failed) throw failed.reason;
  });
  return [heading("Cluster", { aside }), trouble, problems, figures, chart.element, nodes];
}

function health({ healthy, writable }) {
  if (healthy) return badge("good", "Healthy");
  return writable ? badge("warn", "Degraded") : badge("bad", "Not taking all writes");
}

/** In the order of their names, so that colours stay put. */
function busiest(topics) {
  const traffic = new Map(topics.map((topic) => [topic, sum(points(topicSeries(topic)), ({ value }) => value)]));
  const top = topics.toSorted((one, other) => traffic.get(other) - traffic.get(one)).slice(0, MAX_LINES);
  return topics.filter((topic) => top.includes(topic));
}

function summary(cluster, topics) {
  const up = cluster?.nodes.filter((node) => node.alive).length;
  const isMeasured = topics && (!topics.length || topics.some((topic) => topic.perSecond != null));
  return stats(
    ["Nodes up", count(up), cluster && `of ${cluster.nodes.length}`],
    ["Topics", count(topics?.length)],
    ["Partitions", count(cluster?.partitions)],
    ["Under-replicated", alarming("warn", cluster?.under_replicated_partitions)],
    ["Written", isMeasured ? compact(sum(topics, (topic) => topic.perSecond)) : UNKNOWN, "records/s"],
    ["Stored", topics ? bytes(sum(topics, (topic) => topic.size_bytes)) : UNKNOWN],
  );
}

function nodeState(node) {
  if (!node.alive) return badge("bad", "Down");
  if (node.disk_full) return badge("bad", "Disk full");
  if (node.leaving) return badge("warn", "Leaving");
  return node.verified ? badge("good", "Up") : badge("warn", "Verifying");
}

const nodeTable = ({ nodes, controller }) =>
  table([
    ["Node", (node) => [h("strong", node.id), node.id === controller && tag("controller")]],
    ["State", nodeState],
    ["Address", (node) => h("code", node.address)],
    ["Rack", (node) => node.rack || UNKNOWN],
    ["Leads", (node) => count(node.leaders), "number"],
    ["Replicas", (node) => count(node.replicas), "number"],
    ["Free disk", (node) => (node.alive ? bytes(node.available_bytes) : UNKNOWN), "number"],
    ["Version", (node) => node.version || UNKNOWN, "number"],
  ], nodes, { key: (node) => node.id });
