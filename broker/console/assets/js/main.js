// Finds out who is logged in, and shows the page that the address names after its `#`.
//
// A page is a function of `{ query, signal }` that gives its elements. The signal aborts when the page is left.

import { call, events } from "./api.js";
import { h } from "./dom.js";
import { side } from "./frame.js";
import { clusterPage } from "./pages/cluster.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { loginPage } from "./pages/login.js";
import { forgetDraft, sqlPage } from "./pages/sql.js";
import { tablesPage } from "./pages/tables.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { forgetAll } from "./series.js";
import { empty, failure, heading, watch } from "./widgets.js";

/** Each page, and the section of the navigation that it is in. */
const PAGES = new Map([
  ["", [clusterPage, ""]],
  ["topics", [topicsPage, "topics"]],
  ["topic", [topicPage, "topics"]],
  ["groups", [groupsPage, "groups"]],
  ["group", [groupPage, "groups"]],
  ["jobs", [jobsPage, "jobs"]],
  ["job", [jobPage, "jobs"]],
  ["tables", [tablesPage, "tables"]],
  ["sql", [sqlPage, "sql"]],
]);

let session = null;
let shown = new AbortController();

function leavePage() {
  shown.abort();
  shown = new AbortController();
  return shown.signal;
}

const missingPage = () => [
  heading("Not found"),
  empty("There is no such page", "Choose one from the navigation."),
];

function show() {
  if (!session) return;
  const signal = leavePage();
  if (session.needs_login) {
    document.body.replaceChildren(loginPage(enter));
  } else {
    const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
    const [page, section] = PAGES.get(name) ?? [missingPage];
    const main = h("main", { tabindex: -1 }, page({ query: new URLSearchParams(query), signal }));
    document.body.replaceChildren(h("div.frame", side(session, section, logOut), main));
    scrollTo(0, 0);
  }
  (document.querySelector("[data-focus]") ?? document.querySelector("main")).focus({ preventScroll: true });
}

let lastUser = null;

/** What one user has seen and typed is not for the next, but outlasts a login that merely expired. */
function enter(answer) {
  session = answer;
  if (!session.needs_login && session.user !== lastUser) {
    lastUser = session.user;
    forgetAll();
    forgetDraft();
  }
  show();
}

async function logOut() {
  try {
    enter(await call("api/session", { method: "DELETE" }));
  } catch (error) {
    document.querySelector("main").prepend(failure(error));
  }
}

events.addEventListener("loggedout", () => session.needs_login || enter({ needs_login: true }));
addEventListener("hashchange", show);
document.body.replaceChildren(
  h(
    "main",
    watch(leavePage(), async () => enter(await call("api/session"))),
  ),
);
