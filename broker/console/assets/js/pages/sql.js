// The SQL editor, with results as they arrive and the names that can be queried.

import { h, patch, throttled } from "../dom.js";
import { Editor, quoted } from "../editor.js";
import { counted, visible } from "../format.js";
import { icon } from "../icons.js";
import { fields, plain } from "../json.js";
import { execute, relations } from "../statements.js";
import { badge, card, datum, empty, failure, heading, notice, table, tag } from "../widgets.js";

const EXAMPLE = `CREATE STREAM IF NOT EXISTS orders (item TEXT, price DOUBLE);

CREATE TABLE IF NOT EXISTS sales AS
  SELECT item, count(*) AS orders, sum(price) AS total FROM orders GROUP BY item;

INSERT INTO orders VALUES ('oak', 120), ('pine', 45.5), ('oak', 80);

SELECT * FROM sales EMIT CHANGES;`;

let draft = "";
export const forgetDraft = () => (draft = "");

export function sqlPage({ signal }) {
  const editor = new Editor(draft, "SELECT * FROM …", (script) => (draft = script));
  const [output, buttons, catalog] = [
    h("div.stack", { "aria-label": "Results" }),
    h("footer"),
    h("div.catalog"),
  ];
  // The run whose results are shown, and the same while it has not ended.
  let [latest, running] = [null, null];

  function drawButtons() {
    patch(
      buttons,
      h("button.primary", { onclick: run }, icon("play"), "Run"),
      h("button", { onclick: () => running?.abort(), disabled: !running }, icon("stop"), "Stop"),
      h(
        "span.end",
        h("kbd", "Ctrl"),
        " ",
        h("kbd", "Enter"),
        " runs the selection, or everything. ",
        h("kbd", "Esc"),
        " stops.",
      ),
    );
  }

  async function run() {
    if (!editor.chosen.trim()) return;
    running?.abort();
    const mine = (latest = running = new AbortController());
    let [results, ending, wasFollowing] = [[], null, false];
    const draw = () =>
      latest === mine &&
      patch(
        output,
        results.map((result) => shown(result, running === mine)),
        ending ?? (running === mine && !results.at(-1)?.isOpen && notice("", null, "Running…")),
      );
    const drawSoon = throttled(draw);
    drawButtons();
    draw();
    try {
      await execute(editor.chosen, AbortSignal.any([signal, mine.signal]), (now) => {
        // A query that goes on would hold back the names that the statements before it made.
        const isFollowing = Boolean(now.at(-1)?.continues);
        if (isFollowing && !wasFollowing) listNames();
        wasFollowing = isFollowing;
        results = now;
        drawSoon();
      });
    } catch (error) {
      if (!mine.signal.aborted) ending = h("div.mono", failure(error));
      else if (!results.at(-1)?.continues)
        ending = notice("warn", null, "Stopped. Statements that had begun may have taken effect.");
    }
    if (latest !== mine || signal.aborted) return;
    running = null;
    drawButtons();
    draw();
    listNames();
  }

  async function listNames() {
    let found;
    try {
      found = await relations(signal);
    } catch (error) {
      return patch(catalog, h("p.muted", visible(error.message)));
    }
    const entry = ({ name, kind }) => {
      const onclick = () => editor.add(`SELECT * FROM ${quoted(name)} LIMIT 100;`);
      return h(
        "button.plain",
        { onclick },
        icon(kind === "table" ? "table" : "topic"),
        h("span", visible(name)),
        h("small", kind),
      );
    };
    patch(
      catalog,
      found.length ? found.map(entry) : h("p.muted", "None yet. CREATE STREAM declares one over a topic."),
    );
  }

  const onkeydown = (event) => {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  const example = h("button", { onclick: () => editor.add(EXAMPLE) }, "Insert an example");
  const advice =
    "CREATE … AS starts a job. SELECT reads a stream or table as it is now, and with EMIT CHANGES goes on as it changes.";
  const welcome = empty("Results appear here", advice);
  welcome.append(example);
  patch(output, h("section.card", welcome));
  drawButtons();
  listNames();
  const bench = h("div.stack", h("section.card", editor.element, buttons), output);
  return [heading("SQL"), h("div.workbench", { onkeydown }, bench, card("Streams and tables", catalog))];
}

function shown({ message, columns, continues, rows, total, isOpen }, isRunning) {
  if (!columns) return notice("good", null, visible(message));
  const cell = (name) => (row) => {
    const text = plain((row.fields ??= fields(row.json)).get(name));
    return text == null && row.deleted ? "" : datum(text);
  };
  const kindOf = (type) => /^(INT|BIGINT|DOUBLE|DECIMAL)(\(.*\))?$/.test(type) && "number";
  const titled = columns.map(({ name, type }) => [
    [visible(name), h("small", type)],
    cell(name),
    kindOf(type),
  ]);
  const clipped = total > rows.length && `showing the ${continues ? "latest" : "first"} ${rows.length}`;
  return h(
    "section.card",
    h(
      "header",
      h("h2", counted(total, "row")),
      continues && (isOpen && isRunning ? badge("good", "Live") : badge("", "Stopped")),
      h("span.muted", [continues && "newest first", clipped].filter(Boolean).join(", ")),
    ),
    table(
      [...titled, ["", (row) => row.deleted && tag("deleted"), "wide"]],
      continues ? rows.toReversed() : rows,
      {
        key: (row) => row.number,
        rowClass: (row) => row.deleted && "deleted",
        tall: true,
      },
    ),
  );
}
