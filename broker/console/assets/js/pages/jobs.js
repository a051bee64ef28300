// The list of jobs.

import { call } from "../api.js";
import { sparkline } from "../chart.js";
import { h, patch } from "../dom.js";
import { count, rate } from "../format.js";
import { jobSeries, measureJob } from "../progress.js";
import { alarming, badge, empty, heading, link, listed, table, tag, watch } from "../widgets.js";

const STATES = { running: ["good", "Running"], paused: ["warn", "Paused"], failed: ["bad", "Failed"] };

export const jobState = (job) => badge(...(STATES[job.state] ?? ["", "Unknown"]));
export const topicLinks = (names) => listed(names.map((name) => link("topic", name)));

export const FIRST_JOB = `logmill topic create lines
logmill job submit words --native wordcount --param input=lines --param output=counts`;

export function jobsPage({ signal }) {
  const list = h("section.card");
  const trouble = watch(signal, async () => {
    const jobs = await call("api/jobs", { query: { tasks: true }, signal });
    patch(list, jobs.length ? jobTable(jobs.map((job) => ({ ...job, ...measureJob(job) }))) : noJobs());
  });
  return [heading("Jobs"), trouble, list];
}

const noJobs = () =>
  empty(
    "No jobs yet",
    [
      "A job turns topics into other topics and tables. Write one in ",
      h("a", { href: "#/sql" }, "SQL"),
      ", or try a stock one.",
    ],
    FIRST_JOB,
  );

const jobTable = (jobs) =>
  table(
    [
      ["Job", (job) => [link("job", job.name), tag(job.kind)]],
      ["State", jobState],
      ["Reads", (job) => topicLinks(job.inputs)],
      ["Writes", (job) => topicLinks(job.outputs)],
      ["Lag", (job) => count(job.lag), "number"],
      ["Bad", (job) => alarming("bad", job.bad), "number"],
      ["Rate", (job) => rate(job.perSecond), "number"],
      ["Trend", (job) => sparkline(jobSeries(job)), "trend"],
    ],
    jobs,
    { key: (job) => job.name },
  );
