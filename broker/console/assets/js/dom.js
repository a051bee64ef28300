// Making and updating elements. Strings only ever become text nodes, and the page's security policy turns off
// every API that parses markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "text"]);
/** What `h` set as properties, for `patch` to carry over. */
const handlersOf = new WeakMap();

const toNodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** An element: `h("a.store", { href }, "text")`. The attributes can be left out; null and false are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { class: more, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  const handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) handlers[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  const className = [...classes, more].filter(Boolean).join(" ");
  if (className) element.setAttribute("class", className);
  handlersOf.set(Object.assign(element, handlers), handlers);
  for (const child of toNodes(children)) element.append(child);
  return element;
}

const keyOf = (node) => node.dataset?.key;

/**
 * Makes an element's children look like these, touching only what differs, so that a refresh keeps the focus,
 * the selection and the scroll position. Children that move are matched by `data-key`.
 */
export function patch(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = old.filter((node) => !keyOf(node)).reverse();
  const wanted = toNodes(children).map((fresh) => {
    const match = keyOf(fresh) ? keyed.get(keyOf(fresh)) : unkeyed.pop();
    keyed.delete(keyOf(fresh));
    return match?.nodeName === fresh.nodeName ? update(match, fresh) : fresh;
  });
  const kept = new Set(wanted);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of Object.keys(handlersOf.get(node))) node[name] = null;
  handlersOf.set(Object.assign(node, handlersOf.get(fresh)), handlersOf.get(fresh));
  patch(node, [...fresh.childNodes]);
  return node;
}

/** Runs `draw` a few times a second at most, however often the result is called. */
export function throttled(draw) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      draw();
    }, 100);
  };
}
