// Running SQL, and gathering its results within bounds.

import { lines } from "./api.js";

/** Of a result that ends, the first rows are kept. Of one that goes on, the latest. */
const [MAX_ROWS, MAX_CHANGES] = [1000, 200];

/** Runs a script, and tells `onChange` of its results so far: one for each statement. */
export async function execute(script, signal, onChange) {
  const results = [];
  for await (const batch of lines("api/sql", { method: "POST", body: { script }, signal })) {
    for (const event of batch.map((line) => JSON.parse(line))) {
      const open = results.at(-1)?.isOpen && results.at(-1);
      if (event.error) {
        onChange(results);
        throw new Error(event.error.message);
      }
      if (event.heading) results.push({ ...event.heading, rows: [], total: 0, isOpen: true });
      else if (event.rows) keep(open, event.rows);
      else if (open) open.isOpen = false;
      else results.push({ message: event.done });
    }
    onChange(results);
  }
}

function keep(result, rows) {
  const all = result.rows.concat(rows.map((row) => ({ ...row, number: result.total++ })));
  result.rows = result.continues ? all.slice(-MAX_CHANGES) : all.slice(0, MAX_ROWS);
}

/** The streams and tables that the user may see, each as `{ name, kind, sql }`. */
export async function relations(signal) {
  let rows = [];
  await execute("SHOW ALL", signal, (results) => (rows = results[0]?.rows ?? []));
  return rows.map((row) => JSON.parse(row.json));
}
