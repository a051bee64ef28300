// A text area that colours SQL. Tab is left to move the focus.

import { h, patch } from "./dom.js";

const KEYWORDS =
  `all and as asc between by case cast changes create cross delete desc describe distinct drop else emit end
  exists explain false filter final from full functions group having if in inner insert interval into is join key left
  like limit not null offset on or order over partition primary qualify replace right select show stream streams table
  tables then topic true union unnest using values when where with`.split(/\s+/);
const TOKEN = new RegExp(
  String.raw`(?<comment>--.*|/\*[^]*?(?:\*/|$))|(?<string>'[^']*'?)|"[^"]*"?|(?<number>\b\d+(?:\.\d+)?\b)` +
    String.raw`|(?<keyword>\b(?:${KEYWORDS.join("|")})\b)`,
  "gi",
);
/** A longer script is not coloured, to keep typing quick. */
const MAX_COLOURED = 50_000;

/** A name for a statement. It is always quoted, since only the node knows which words are reserved. */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

export function coloured(script) {
  const pieces = [];
  let done = 0;
  for (const { 0: token, index, groups } of script.length > MAX_COLOURED ? [] : script.matchAll(TOKEN)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    pieces.push(script.slice(done, index), h("span", { class: kind && `token-${kind}` }, token));
    done = index + token.length;
  }
  return [pieces, script.slice(done)];
}

export class Editor {
  #copy = h("pre", { "aria-hidden": "true" });
  #area = h("textarea", {
    "aria-label": "SQL",
    spellcheck: "false",
    autocapitalize: "off",
    "data-focus": true,
  });
  element = h("div.editor", h("div", this.#copy, this.#area));

  constructor(script, placeholder, onChange) {
    Object.assign(this.#area, { value: script, placeholder });
    this.#area.oninput = () => {
      // A last line that is empty would have no height.
      patch(this.#copy, coloured(this.#area.value), " ");
      onChange(this.#area.value);
    };
    this.#area.oninput();
  }

  /** The selection if there is one, and otherwise everything. */
  get chosen() {
    const { value, selectionStart, selectionEnd } = this.#area;
    return value.slice(selectionStart, selectionEnd).trim()
      ? value.slice(selectionStart, selectionEnd)
      : value;
  }

  /** Adds statements after what is there, and selects them. */
  add(script) {
    const before = this.#area.value.trim() ? `${this.#area.value.trimEnd()}\n\n` : "";
    this.#area.value = before + script;
    this.#area.oninput();
    this.#area.focus();
    if (before) this.#area.setSelectionRange(before.length, this.#area.value.length);
    this.element.scrollTop = this.element.scrollHeight;
  }
}
