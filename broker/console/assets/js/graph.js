// Draws a graph. The browser lays its vertices out as boxes, and the edges are then drawn between them.

import { h, patch } from "./dom.js";
import { arrange } from "./layout.js";

const ARROW = 7;
/** A wide graph shrinks to fit, but below this it scrolls instead. */
const LEAST_ZOOM = 0.72;
/** Between edges that meet the same side of a box. */
const PORT_GAP = 40;
/** From an edge to the baseline of its text. */
const [ABOVE, BELOW] = [-7, 15];

export class Graph {
  #wires = h("svg.edges");
  #boxes = h("div.columns");
  #edges = [];
  #sheet = h("div.graph", this.#wires, this.#boxes);
  element = h("div.scroll.canvas", this.#sheet);

  constructor(signal) {
    addEventListener("resize", () => this.#connect(), { signal });
  }

  /** `vertices` maps ids to elements. Each edge is `{ from, to, label, note, flowing }`. */
  draw(vertices, givenEdges) {
    const { columns, edges } = arrange([...vertices.keys()], givenEdges);
    const box = (id) => h("div", { "data-key": id }, vertices.get(id) ?? h("div.waypoint"));
    patch(
      this.#boxes,
      columns.map((ids) => h("div.column", ids.map(box))),
    );
    this.#boxes.classList.toggle(
      "has-return",
      edges.some((edge) => edge.returns),
    );
    this.#edges = edges;
    this.#connect();
  }

  #connect() {
    const fit = this.element.clientWidth / (this.#boxes.offsetWidth + 2);
    // Text does not scale exactly, so following every small difference would make the graph twitch.
    const zoom = Number(this.#sheet.style.zoom || 1);
    if (fit < zoom || fit > zoom + 0.04)
      this.#sheet.style.zoom = Math.max(LEAST_ZOOM, Math.min(1, fit - 0.01));
    const places = new Map();
    for (const box of this.#boxes.querySelectorAll(".column > div")) {
      const { offsetLeft: left, offsetTop: top, offsetWidth: width, offsetHeight: height } = box;
      places.set(box.dataset.key, { left, right: left + width, middle: top + height / 2, height });
    }
    const forward = this.#edges.filter((edge) => !edge.returns);
    // Where an edge meets its first box (end 0) or its last (end -1), given the others that meet it there.
    const port = (edge, end) => {
      const towards = (other) => places.get(other.path.at(end ? -2 : 1)).middle;
      const siblings = forward.filter((other) => other.path.at(end) === edge.path.at(end));
      siblings.sort((one, two) => towards(one) - towards(two));
      const { middle, height } = places.get(edge.path.at(end));
      const gap = Math.min(PORT_GAP, height / (siblings.length + 1));
      return middle + gap * (siblings.indexOf(edge) - (siblings.length - 1) / 2);
    };
    patch(
      this.#wires,
      this.#edges.map((edge) => {
        const boxes = edge.path.map((id) => places.get(id));
        const route = edge.returns
          ? back(boxes, this.#boxes.offsetHeight - 28)
          : onward(boxes, port(edge, 0), port(edge, -1));
        return wire(edge, route);
      }),
    );
  }
}

function onward(boxes, startY, endY) {
  const stops = boxes.map((box, index) => ({ ...box, y: index === 0 ? startY : box.middle }));
  stops.at(-1).y = endY;
  const hops = stops.slice(1).map(({ left, right, y }, index) => {
    const [from, isLast] = [stops[index], index === stops.length - 2];
    const half = (from.right + left) / 2;
    return `C${half} ${from.y} ${half} ${y} ${left - ARROW} ${y}${isLast ? "" : `H${right}`}`;
  });
  const [first, second] = stops;
  const [penultimate, last] = stops.slice(-2);
  const rises = (from, to) => to.y < from.y - 2;
  return {
    d: `M${first.right} ${startY}${hops.join("")}`,
    tip: [last.left, last.y],
    // Each text sits at one end of the edge, on the side that the curve bends away from.
    labelAt: [first.right + 6, first.y + (rises(first, second) ? BELOW : ABOVE)],
    noteAt: [last.left - 9, last.y + (rises(penultimate, last) ? ABOVE : BELOW)],
  };
}

/** Round the bottom of the graph, through the gaps between columns. */
function back([from, to], floor) {
  const low = (box) => box.middle + box.height / 2 - 14;
  return {
    d: `M${from.right} ${low(from)}h14V${floor}H${to.left - 18}V${low(to)}H${to.left - ARROW}`,
    tip: [to.left, low(to)],
    labelAt: [to.left, floor + ABOVE],
    noteAt: [from.right, floor + ABOVE],
  };
}

function wire({ from, to, label, note, flowing }, { d, tip, labelAt, noteAt }) {
  return h(
    "g.edge",
    { class: flowing && "flowing", "data-from": from, "data-to": to },
    h("path.wire", { d }),
    h("path.arrow", { d: `M${tip.join(" ")}l-${ARROW} -4v8z` }),
    h("text.rate", { x: labelAt[0], y: labelAt[1] }, label),
    h("text", { x: noteAt[0], y: noteAt[1] }, note),
  );
}
