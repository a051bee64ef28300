// The navigation round every page, and the choice of light or dark.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { address } from "./widgets.js";

const THEME_KEY = "logmill-theme";
const SECTIONS = [
  ["", "Cluster", "cluster"],
  ["topics", "Topics", "topic"],
  ["groups", "Groups", "group"],
  ["jobs", "Jobs", "job"],
  ["tables", "Tables", "table"],
  ["sql", "SQL", "sql"],
];

/** A browser that blocks storage throws at any use of it. The theme then lasts until a reload. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "system";

/** Switching back to what the system has follows the system again. */
function switchTheme() {
  const { dataset } = document.documentElement;
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  dataset.theme = dataset.theme === opposite ? "system" : opposite;
  withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
}

export const brand = () => h("div.brand", h("img", { src: "assets/icon.svg", alt: "" }), "Logmill");

const iconButton = (name, label, onclick) =>
  h("button.plain", { "aria-label": label, title: label, onclick }, icon(name));

export const side = ({ user, node }, section, logOut) =>
  h(
    "aside.side",
    brand(),
    h(
      "nav",
      SECTIONS.map(([page, label, symbol]) =>
        h("a", { href: address(page), "aria-current": page === section && "page" }, icon(symbol), label),
      ),
    ),
    h(
      "footer",
      h("p", user && h("strong", user), `on node ${node}`),
      iconButton("theme", "Switch between light and dark", switchTheme),
      user && iconButton("leave", "Log out", logOut),
    ),
  );
