// Plots of series over time. They are drawn in a square of 100 and stretched, with their labels outside it.

import { h, patch } from "./dom.js";
import { compact, rate, timeOfDay } from "./format.js";
import { HISTORY_MS, points } from "./series.js";
import { link } from "./widgets.js";

const SHORTEST_SPAN_MS = 10_000;
const SQUARE = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/** The least round number that is not below this one, and has a round half. */
function roundedUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((factor) => unit * factor >= number) ?? 10);
}

/** The times and values that fit these lines. */
function extent(lines) {
  const all = lines.flat();
  const end = all.length ? Math.max(...all.map(({ at }) => at)) : Date.now();
  const start = Math.max(end - HISTORY_MS, Math.min(end - SHORTEST_SPAN_MS, ...all.map(({ at }) => at)));
  return { start, end, top: roundedUp(Math.max(2, ...all.map(({ value }) => value))) };
}

function curve(samples, { start, end, top }, colour) {
  const x = ({ at }) => ((100 * (at - start)) / (end - start)).toFixed(2);
  const shown = samples.filter(({ at }) => at >= start);
  if (!shown.length) return null;
  const d = `M${shown.map((sample) => `${x(sample)} ${(100 - (100 * sample.value) / top).toFixed(2)}`).join("L")}h0`;
  const area = `${d}V100H${x(shown[0])}z`;
  return h("g", { class: `series-${colour}` }, h("path.area", { d: area }), h("path.curve", { d }));
}

export function sparkline(name) {
  const samples = points(name);
  return h("svg.sparkline", { ...SQUARE, "aria-hidden": "true" }, curve(samples, extent([samples]), 0));
}

/** A card with a plot. The legend gives the latest values, or those under the pointer. */
export class Chart {
  #body;
  #lines = [];
  /** How far along the plot the pointer is, from 0 to 1. */
  #pointer = null;

  constructor(title, unit, { format = rate, large = false } = {}) {
    Object.assign(this, { title, format });
    this.#body = h("div.chart", { class: large && "large" });
    const header = h("header", h("h2", title), h("span.muted", unit));
    this.element = h("section.card", { "aria-label": title, hidden: true }, header, this.#body);
  }

  /** Each line is `{ label, series }`, and may have a `colour` and a `page` for its label to link to. */
  draw(lines = this.#lines) {
    this.#lines = lines;
    this.element.hidden = false;
    const samples = lines.map(({ series }) => points(series));
    const bounds = extent(samples);
    const timeAt = (fraction) => bounds.start + fraction * (bounds.end - bounds.start);
    const distance = ({ at }) => Math.abs(at - timeAt(this.#pointer ?? 1));
    const nearest = (line) => line.toSorted((one, other) => distance(one) - distance(other))[0];
    const colour = (index) => lines[index].colour ?? index;
    const point = (fraction) => {
      this.#pointer = fraction;
      this.draw();
    };
    const pointing = {
      onpointerleave: () => point(null),
      onpointermove: ({ clientX, currentTarget }) => {
        const { left, width } = currentTarget.getBoundingClientRect();
        point((clientX - left) / width);
      },
    };
    const x = 100 * this.#pointer;
    patch(
      this.#body,
      h(
        "div.y",
        [0, 0.5, 1].map((part) => h("span", compact(part * bounds.top))),
      ),
      h(
        "div.plot",
        pointing,
        h(
          "svg",
          { ...SQUARE, role: "img", "aria-label": `${this.title} over time` },
          [0, 50, 100].map((y) => h("line.rule", { x1: 0, x2: 100, y1: y, y2: y })),
          samples.map((line, index) => curve(line, bounds, colour(index))),
          this.#pointer !== null && h("line.rule.pointer", { x1: x, x2: x, y1: 0, y2: 100 }),
        ),
        !samples.flat().length && h("p", "Measuring…"),
      ),
      h(
        "div.x",
        [0, 0.5, 1].map((part) => h("span", timeOfDay(timeAt(part)), part === 1 && " UTC")),
      ),
      h(
        "ul.legend",
        lines.map(({ label, page }, index) =>
          h(
            "li",
            { class: `series-${colour(index)}` },
            page ? link(page, label) : label,
            h("strong", this.format(nearest(samples[index])?.value)),
          ),
        ),
        this.#pointer !== null && h("li", `at ${timeOfDay(timeAt(this.#pointer))}`),
      ),
    );
  }
}
