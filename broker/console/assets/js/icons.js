// Line icons on a grid of 24.

import { h } from "./dom.js";

const PATHS = {
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  topic: "M3 7h18v10H3zM8 7v10M12.5 7v10M17 7v10",
  group:
    "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7M2 20a7 6 0 0 1 14 0M16 4.5a3.5 3.5 0 0 1 0 6M19 15a6 6 0 0 1 3 5",
  job: "M2 9h6v6H2zM16 3h6v6h-6zM16 15h6v6h-6zM8 12h4M16 6h-4v12h4",
  table: "M4 5h16v14H4zM4 10h16M10 10v9",
  sql: "M4 6l6 6-6 6M13 18h7",
  theme: "M12 3a9 9 0 1 0 9 10 7 7 0 0 1-9-10",
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  play: "M7 5l12 7-12 7z",
  pause: "M8 5v14M16 5v14",
  stop: "M6 6h12v12H6z",
  chevron: "M9 6l6 6-6 6",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
