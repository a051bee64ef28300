// Consumer groups: the list, and one group with its lag and members.

import { call } from "../api.js";
import { Chart, sparkline } from "../chart.js";
import { h, patch } from "../dom.js";
import { UNKNOWN, compact, count, sum, visible } from "../format.js";
import { growth, level } from "../series.js";
import { badge, card, datum, empty, heading, link, listed, stats, table, watch } from "../widgets.js";

const STATES = {
  stable: ["good", "Stable"],
  rebalancing: ["warn", "Rebalancing"],
  empty: ["", "No members"],
};

const state = (group) => badge(...(STATES[group.state] ?? ["", "Unknown"]));
const series = (group, figure) => `group ${figure} ${group.name}`;

/** `offsets` is null if they could not be looked up. */
function measure(group) {
  const total = (figure) => group.offsets && sum(group.offsets, figure);
  const perSecond = growth(
    series(group, "read"),
    total(({ end_offset, lag }) => end_offset - lag),
  );
  growth(
    series(group, "written"),
    total(({ end_offset }) => end_offset),
  );
  return {
    ...group,
    perSecond,
    lag: level(
      series(group, "lag"),
      total(({ lag }) => lag),
    ),
  };
}

export function groupsPage({ signal }) {
  const list = h("section.card");
  const trouble = watch(signal, async () => {
    const groups = (await call("api/groups", { signal })).map(measure);
    patch(list, groups.length ? groupTable(groups) : noGroups());
  });
  return [heading("Groups"), trouble, list];
}

const noGroups = () =>
  empty(
    "No consumer groups yet",
    "A group shares a topic's partitions among its members, and remembers how far they have read. Kafka's clients use the same groups.",
    "logmill consume lines --group readers --from-beginning",
  );

const topicsOf = (group) => [...new Set(group.offsets?.map(({ topic }) => topic))];

const groupTable = (groups) =>
  table(
    [
      ["Group", (group) => link("group", group.name), "wrap"],
      ["State", state],
      ["Topics", (group) => listed(topicsOf(group).map((name) => link("topic", name))), "wrap"],
      ["Lag", (group) => count(group.lag), "number"],
      ["Trend of lag", (group) => sparkline(series(group, "lag")), "trend"],
    ],
    groups,
    { key: (group) => group.name },
  );

export function groupPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const [aside, figures, tables] = [h("div.aside"), h("div"), h("div.stack")];
  const rates = new Chart("Throughput", "records per second");
  const lags = new Chart("Lag", "records still to read", { format: count });
  const trouble = watch(signal, async () => {
    const group = measure(await call("api/group", { query: { name }, signal }));
    patch(aside, state(group), h("span.muted.end", `coordinated by node ${group.coordinator}`));
    patch(
      figures,
      stats(
        ["Lag", count(group.lag), "to read"],
        ["Committed", compact(group.perSecond), "records/s"],
        ["Members", count(group.members.length)],
        ["Generation", count(group.generation)],
      ),
    );
    rates.draw([
      { label: "committed", series: series(group, "read") },
      { label: "written", series: series(group, "written") },
    ]);
    lags.draw([{ label: "all partitions", series: series(group, "lag"), colour: 2 }]);
    patch(tables, card("Offsets", offsetTable(group)), card("Members", memberTable(group)));
  });
  const charts = h("div.pair", rates.element, lags.element);
  return [heading(name, { parent: "Groups", aside }), trouble, figures, charts, tables];
}

function offsetTable({ offsets, trouble }) {
  if (!offsets) return empty("The offsets are not known", visible(trouble));
  if (!offsets.length) return empty("No offsets", "This group has not committed any yet.");
  return table(
    [
      ["Topic", ({ topic }) => link("topic", topic)],
      ["Partition", ({ partition }) => partition, "number"],
      ["Committed", ({ offset }) => count(offset), "number"],
      ["End", ({ end_offset }) => count(end_offset), "number"],
      ["Lag", ({ lag }) => count(lag), "number"],
      ["Member", ({ member }) => (member == null ? UNKNOWN : datum(member))],
    ],
    offsets,
    { tall: true },
  );
}

function memberTable({ members }) {
  if (!members.length)
    return empty("No members", "The group's offsets are kept for the next consumer that joins it.");
  return table(
    [
      ["Member", ({ id }) => datum(id)],
      ["Instance", ({ instance_id }) => (instance_id == null ? UNKNOWN : datum(instance_id, "short"))],
      ["Client", ({ client }) => datum(client, "short")],
      ["Host", ({ host }) => (host ? datum(host, "short") : UNKNOWN)],
      ["Partitions", ({ partitions }) => count(partitions), "number"],
    ],
    members,
    { key: ({ id }) => id, tall: true },
  );
}
