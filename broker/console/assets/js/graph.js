// Draws a graph. The browser lays its vertices out as boxes, and the edges are then drawn between them.

import { h, patch } from "./dom.js";
import { arrange } from "./layout.js";

const ARROW = 7;
/** Between edges that meet the same side of a box. */
const PORT_GAP = 34;

export class Graph {
  #wires = h("svg.edges");
  #boxes = h("div.columns");
  #edges = [];
  element = h("div.scroll.canvas", h("div.graph", this.#wires, this.#boxes));

  constructor() {
    new ResizeObserver(() => this.#connect()).observe(this.#boxes);
  }

  /** `vertices` maps ids to elements. Each edge is `{ from, to, label, note, flowing }`. */
  draw(vertices, givenEdges) {
    const { columns, edges } = arrange([...vertices.keys()], givenEdges);
    const box = (id) => h("div", { "data-key": id }, vertices.get(id) ?? h("div.waypoint"));
    patch(this.#boxes, columns.map((ids) => h("div.column", ids.map(box))));
    this.#boxes.classList.toggle("has-return", edges.some((edge) => edge.returns));
    this.#edges = edges;
    this.#connect();
  }

  #connect() {
    const origin = this.#boxes.getBoundingClientRect();
    const places = new Map();
    for (const box of this.#boxes.querySelectorAll(".column > div")) {
      const { x, y, width, height } = box.getBoundingClientRect();
      const [left, top] = [x - origin.x, y - origin.y];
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
    patch(this.#wires, this.#edges.map((edge) => {
      const boxes = edge.path.map((id) => places.get(id));
      const route = edge.returns ? back(boxes, origin.height - 28) : onward(boxes, port(edge, 0), port(edge, -1));
      return wire(edge, route);
    }));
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
  return {
    d: `M${first.right} ${startY}${hops.join("")}`,
    tip: [stops.at(-1).left, endY],
    label: [(first.right + second.left) / 2, (first.y + second.y) / 2],
  };
}

/** Round the bottom of the graph, through the gaps between columns. */
function back([from, to], floor) {
  const low = (box) => box.middle + box.height / 2 - 14;
  return {
    d: `M${from.right} ${low(from)}h14V${floor}H${to.left - 18}V${low(to)}H${to.left - ARROW}`,
    tip: [to.left, low(to)],
    label: [(from.right + to.left) / 2, floor],
  };
}

function wire({ from, to, label, note, flowing }, { d, tip, label: [x, y] }) {
  return h("g.edge", { class: flowing && "flowing", "data-from": from, "data-to": to },
    h("path.wire", { d }),
    h("path.arrow", { d: `M${tip.join(" ")}l-${ARROW} -4v8z` }),
    h("text.rate", { x, y: y - 8 }, label),
    h("text", { x, y: y + 16 }, note));
}
