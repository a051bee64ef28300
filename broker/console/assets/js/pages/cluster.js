// The first page: health, throughput and nodes.

import { call } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { UNKNOWN, bytes, compact, count, sum } from "../format.js";
import { measureTopic, topicSeries } from "../progress.js";
import { points } from "../series.js";
import { alarming, badge, card, heading, notice, prose, stats, table, tag, watch } from "../widgets.js";
import { noTopics } from "./topics.js";

const MAX_LINES = 6;

export function clusterPage({ signal }) {
  const [aside, problems, figures, nodes] = [h("div.aside"), h("div"), h("div"), h("div")];
  const chart = new Chart("Throughput", "records written per second, by topic", {
    large: true,
  });
  // Either can be missing, since a user may see topics but not nodes.
  let [cluster, topics] = [null, null];
  let lines = [];
  const welcome = h("div");
  const drawFigures = () => patch(figures, summary(cluster, topics));
  const loadCluster = async () => {
    cluster = await call("api/cluster", { signal }).catch((error) => {
      patch(aside, error.status !== 403 && badge("bad", "Unknown"));
      throw error;
    });
    patch(aside, health(cluster), h("span.muted.mono.end", `cluster ${cluster.id}`));
    patch(
      problems,
      cluster.problems.length > 0 && notice("warn", "Needs attention", prose(cluster.problems.join("\n"))),
    );
    patch(nodes, card("Nodes", nodeTable(cluster)));
    drawFigures();
  };
  const loadTopics = async () => {
    topics = (await call("api/topics", { signal })).map((topic) => ({ ...topic, ...measureTopic(topic) }));
    lines = busiest(topics, lines);
    chart.draw(lines);
    chart.element.hidden = !topics.length;
    patch(welcome, !topics.length && h("section.card", noTopics()));
    drawFigures();
  };
  const trouble = watch(signal, async () => {
    const failed = (await Promise.allSettled([loadCluster(), loadTopics()])).find(({ reason }) => reason);
    if (failed) throw failed.reason;
  });
  return [heading("Cluster", { aside }), trouble, problems, figures, chart.element, welcome, nodes];
}

function health({ healthy, writable }) {
  if (healthy) return badge("good", "Healthy");
  return writable ? badge("warn", "Degraded") : badge("bad", "Not taking all writes");
}

/** The lines of the busiest topics. A topic keeps its place, and so its colour, for as long as it is among them. */
function busiest(topics, before) {
  const traffic = new Map(
    topics.map((topic) => [topic, sum(points(topicSeries(topic)), ({ value }) => value)]),
  );
  const ranked = topics.toSorted((one, other) => traffic.get(other) - traffic.get(one));
  const active = ranked.filter((topic) => traffic.get(topic) > 0);
  const top = (active.length ? active : ranked).slice(0, MAX_LINES);
  const kept = before.filter(
    (line) => line.isActive && top.some((topic) => topicSeries(topic) === line.series),
  );
  const free = [...Array(MAX_LINES).keys()].filter((colour) => !kept.some((line) => line.colour === colour));
  return top
    .map((topic) => {
      const series = topicSeries(topic);
      const colour = kept.find((line) => line.series === series)?.colour ?? free.shift();
      return { label: topic.name, page: "topic", series, colour, isActive: active.length > 0 };
    })
    .sort((one, other) => one.colour - other.colour);
}

function summary(cluster, topics) {
  const up = cluster?.nodes.filter((node) => node.alive).length;
  const isMeasured = topics && (!topics.length || topics.some((topic) => topic.perSecond != null));
  return stats(
    ["Nodes up", count(up), cluster && `of ${cluster.nodes.length}`],
    ["Topics", count(topics?.length)],
    ["Partitions", count(cluster?.partitions)],
    cluster?.leaderless_partitions
      ? ["Without a leader", alarming("bad", cluster.leaderless_partitions)]
      : ["Under-replicated", alarming("warn", cluster?.under_replicated_partitions)],
    ["Written", isMeasured ? compact(sum(topics, (topic) => topic.perSecond)) : UNKNOWN, "records/s"],
    [
      "Stored",
      topics?.every((topic) => topic.size_bytes != null)
        ? bytes(sum(topics, (topic) => topic.size_bytes))
        : UNKNOWN,
    ],
  );
}

function nodeState(node) {
  if (!node.alive) return badge("bad", "Down");
  if (node.disk_full) return badge("bad", "Disk full");
  if (node.leaving) return badge("warn", "Leaving");
  return node.verified ? badge("good", "Up") : badge("warn", "Verifying");
}

const nodeTable = ({ nodes, controller }) =>
  table(
    [
      ["Node", (node) => [h("strong", node.id), node.id === controller && tag("controller")]],
      ["State", nodeState],
      ["Address", (node) => h("code", node.address)],
      ["Rack", (node) => node.rack || UNKNOWN],
      ["Leads", (node) => count(node.leaders), "number"],
      ["Replicas", (node) => count(node.replicas), "number"],
      ["Free disk", (node) => (node.alive ? bytes(node.available_bytes) : UNKNOWN), "number"],
      ["Version", (node) => node.version || UNKNOWN, "number"],
    ],
    nodes,
    { key: (node) => node.id },
  );
