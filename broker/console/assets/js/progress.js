// Rates and totals, worked out from descriptions of jobs and topics. Each call notes a sample for the plots.

import { sum } from "./format.js";
import { growth, level } from "./series.js";

/** A task that did not answer has no figures, and a total without it would look like a reset. */
const total = (tasks, figure) =>
  tasks.length && tasks.every((task) => task.node != null) ? sum(tasks, figure) : null;

/** How far a stage is in one topic, summed over the partitions. */
export const inputOffsets = (stage, topic) =>
  total(stage.tasks, (task) => task.inputs.find((input) => input.topic === topic)?.offset);

const totals = (tasks) => ({
  lag: total(tasks, (task) => task.lag),
  bad: total(tasks, (task) => task.bad_records),
  late: total(tasks, (task) => task.late_records),
  stateBytes: total(tasks, (task) => task.state_bytes),
});

export const stageSeries = (job, stage) => `job ${job.id} stage ${stage.stage}`;
export const jobSeries = (job) => `job ${job.id}`;
export const topicSeries = (topic) => `topic ${topic.id}`;

export function measureStage(job, stage) {
  const [name, figures] = [stageSeries(job, stage), totals(stage.tasks)];
  level(`${name} lag`, figures.lag);
  return {
    ...figures,
    perSecond: growth(
      name,
      total(stage.tasks, (task) => task.processed_records),
    ),
  };
}

/** A job's rate is that of its inputs, without what its stages send each other. */
export function measureJob(job) {
  const tasks = job.stages.flatMap((stage) => stage.tasks);
  const read = (task) =>
    sum(job.inputs, (topic) => task.inputs.find((input) => input.topic === topic)?.offset);
  return { ...totals(tasks), perSecond: growth(jobSeries(job), total(tasks, read)) };
}

export const measureTopic = (topic) => ({ perSecond: growth(topicSeries(topic), topic.end_offsets) });
