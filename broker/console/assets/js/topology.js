// A job as a graph: its topics and stages are the vertices, and a repartition topic is an edge between stages.

import { h } from "./dom.js";
import { compact, counted, rate, visible } from "./format.js";
import { icon } from "./icons.js";
import { inputOffsets, measureStage } from "./progress.js";
import { growth } from "./series.js";
import { address, alarming } from "./widgets.js";

export function topology(job) {
  const [vertices, edges] = [new Map(), []];
  const shuffles = new Set(job.internal_topics);
  const stageId = ({ stage }) => `stage ${stage}`;
  const addTopic = (name, note) => {
    vertices.set(`topic ${name}`, topicBox(name, note));
    return `topic ${name}`;
  };
  const addEdge = (from, to, perSecond, note) =>
    edges.push({ from, to, note, label: perSecond == null ? "" : rate(perSecond), flowing: perSecond > 0 });
  const writersOf = (topic) => job.stages.filter((stage) => stage.outputs.includes(topic));

  for (const stage of job.stages) {
    vertices.set(stageId(stage), stageBox(job, stage));
    for (const topic of new Set(stage.inputs)) {
      const read = growth(`job ${job.id} stage ${stage.stage} reads ${topic}`, inputOffsets(stage, topic));
      if (!shuffles.has(topic)) addEdge(addTopic(topic, "input"), stageId(stage), read);
      // Only the sum over the writers is known.
      const writers = shuffles.has(topic) ? writersOf(topic) : [];
      for (const writer of writers) {
        const isFirst = !edges.some((edge) => edge.to === stageId(stage) && edge.note);
        addEdge(stageId(writer), stageId(stage), read, writers.length > 1 ? "in all" : isFirst && "shuffle");
      }
    }
  }
  for (const topic of job.outputs.filter((topic) => writersOf(topic).length)) {
    const written = growth(
      `job ${job.id} writes ${topic}`,
      job.output_offsets.find(([name]) => name === topic)?.[1],
    );
    const [id, writers] = [addTopic(topic, "output"), writersOf(topic)];
    for (const writer of writers) addEdge(stageId(writer), id, written, writers.length > 1 && "in all");
  }
  for (const topic of job.inputs) if (!vertices.has(`topic ${topic}`)) addTopic(topic, "global table");
  return { vertices, edges };
}

const topicBox = (name, note) =>
  h("a.vertex.topic", { href: address("topic", { name }) }, icon("topic"), h("span", name, h("small", note)));

/** Steps that repeat at once, folded into one. */
function runs(steps) {
  const folded = [];
  for (const step of steps) {
    if (folded.at(-1)?.step === step) folded.at(-1).times++;
    else folded.push({ step, times: 1 });
  }
  return folded;
}

function stageBox(job, stage) {
  const { perSecond, lag, bad, late } = measureStage(job, stage);
  const error = stage.tasks.find((task) => task.last_error)?.last_error;
  const odd = stage.tasks.find((task) => task.state !== "running")?.state;
  const tone = error && job.state === "failed" ? "bad" : (error || odd) && "warn";
  // The edges already say what is read and written.
  const plumbing = new Set([
    ...stage.inputs.map((it) => `read ${it}`),
    ...stage.outputs.map((it) => `write ${it}`),
  ]);
  const steps = stage.operators.filter((operator) => !plumbing.has(operator));
  const stores = job.stores.filter((store) => store.stage === stage.stage && store.readable);
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  return h(
    "section.vertex.stage",
    { class: tone, "aria-label": `Stage ${stage.stage}` },
    h("header", h("h3", `Stage ${stage.stage}`), h("span", odd ?? counted(stage.tasks.length, "task"))),
    h(
      "ol",
      runs(steps.length ? steps : ["pass on"]).map(({ step, times }) =>
        h("li", visible(step), times > 1 && h("span.muted", ` ×${times}`)),
      ),
    ),
    stores.map(({ name }) =>
      h(
        "a.store",
        { href: address("tables", { table: `${job.name}/${name}` }) },
        icon("table"),
        visible(name),
      ),
    ),
    h(
      "dl",
      figure("Rate", rate(perSecond)),
      figure("Lag", compact(lag)),
      figure("Late", alarming("warn", late, compact)),
      figure("Bad", alarming("bad", bad, compact)),
    ),
    error && h("div.error", h("p", visible(error))),
  );
}
