// One job: its topology, plots, tasks and settings.

import { call } from "../api.js";
import { Chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { coloured } from "../editor.js";
import { UNKNOWN, bytes, compact, count, time, visible } from "../format.js";
import { Graph } from "../graph.js";
import { measureJob, stageSeries } from "../progress.js";
import { relations } from "../statements.js";
import { topology } from "../topology.js";
import {
  address,
  alarming,
  badge,
  card,
  datum,
  facts,
  heading,
  listed,
  notice,
  prose,
  stats,
  table,
  watch,
} from "../widgets.js";
import { jobState, topicLinks } from "./jobs.js";

const COLOURS = 6;
const TASK_TONES = { running: "good", restoring: "warn", unreachable: "bad" };

export function jobPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const [aside, messages, figures, details] = [h("div.aside"), h("div.stack"), h("div"), h("div.stack")];
  const graph = new Graph(signal);
  const graphCard = Object.assign(card("Topology", graph.element), { hidden: true });
  const rates = new Chart("Throughput", "records read per second");
  const lags = new Chart("Lag", "records still to read", { format: count });
  // A SQL job's statement is in the catalog, and changes only with the job's revision.
  let statement = {};
  const trouble = watch(signal, async () => {
    const job = await call("api/job", { query: { name }, signal });
    const { perSecond, lag, stateBytes, late, bad } = measureJob(job);
    patch(aside, jobState(job), h("span.muted.end", `${job.kind} job, revision ${job.revision}`));
    patch(
      messages,
      job.state === "failed" && failed(job),
      job.notes.map((note) => notice("", "Note", prose(note))),
    );
    patch(
      figures,
      stats(
        ["Input", compact(perSecond), "records/s"],
        ["Lag", count(lag), "to read"],
        ["State", bytes(stateBytes)],
        ["Late records", alarming("warn", late)],
        ["Bad records", alarming("bad", bad)],
      ),
    );
    const { vertices, edges } = topology(job);
    graphCard.hidden = false;
    graph.draw(vertices, edges);
    const lines = (suffix) =>
      job.stages.map((stage, index) => ({
        label: `stage ${stage.stage}`,
        series: stageSeries(job, stage) + suffix,
        colour: index % COLOURS,
      }));
    rates.draw(lines(""));
    lags.draw(lines(" lag"));
    if (job.kind === "sql" && statement.of !== job.id) {
      const found = await relations(signal).catch(() => null);
      statement = { of: found && job.id, sql: found?.find((relation) => relation.name === job.name)?.sql };
    }
    patch(details, card("Tasks", taskTable(job)), card("Definition", definition(job, statement.sql)));
  });
  const charts = h("div.pair", rates.element, lags.element);
  return [heading(name, { parent: "Jobs", aside }), trouble, messages, figures, graphCard, charts, details];
}

const failed = (job) => notice("bad", "The job has failed, and keeps its state", prose(job.error));

function taskTable(job) {
  const tasks = job.stages.flatMap(({ stage, tasks }) => tasks.map((task) => ({ ...task, stage })));
  const known = (format) => (task) => (task.node == null ? UNKNOWN : format(task));
  return table(
    [
      ["Stage", (task) => task.stage],
      ["Partition", (task) => task.partition],
      ["Node", known((task) => task.node)],
      ["State", (task) => badge(TASK_TONES[task.state], task.state)],
      ["Read", known((task) => count(task.processed_records)), "number"],
      ["Lag", known((task) => count(task.lag)), "number"],
      ["Late", known((task) => alarming("warn", task.late_records)), "number"],
      ["Bad", known((task) => alarming("bad", task.bad_records)), "number"],
      ["Size", known((task) => bytes(task.state_bytes)), "number"],
      ["Clock (UTC)", (task) => time(task.clock), "number"],
    ],
    tasks,
    {
      key: (task) => `${task.stage} ${task.partition}`,
      detail: (task) => task.last_error != null && facts(["Last error", prose(task.last_error)]),
      tall: true,
    },
  );
}

function definition(job, sql) {
  const stores = job.stores.filter((store) => store.readable);
  const storeLink = ({ name }) =>
    h("a", { href: address("tables", { table: `${job.name}/${name}` }) }, visible(name));
  return facts(
    sql && ["Statement", h("span.datum.block", coloured(visible(sql)))],
    job.kind !== "sql" && ["Code", datum(job.code)],
    job.params.length > 0 && [
      "Parameters",
      listed(job.params.map(([key, value]) => datum(`${key}=${value}`))),
    ],
    ["Reads", topicLinks(job.inputs)],
    ["Writes", topicLinks(job.outputs)],
    ["Tables", listed(stores.map(storeLink))],
    ["Internal topics", topicLinks(job.internal_topics)],
    ["On a bad record", job.on_error],
    job.owner && ["Runs as", visible(job.owner)],
    ["Submitted", `${time(job.submitted_at)} UTC`],
  );
}
