// The login form. The node keeps the login in a cookie that scripts cannot read.

import { call } from "../api.js";
import { h, patch } from "../dom.js";
import { brand } from "../frame.js";
import { failure, field, input } from "../widgets.js";

export function loginPage(enter) {
  document.title = "Log in · Logmill";
  const user = input({ required: true, autocomplete: "username", autocapitalize: "off", "data-focus": true });
  const password = input({ required: true, type: "password", autocomplete: "current-password" });
  const trouble = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    patch(trouble);
    try {
      enter(
        await call("api/session", { method: "POST", body: { user: user.value, password: password.value } }),
      );
    } catch (error) {
      patch(trouble, failure(error));
      password.select();
    }
  };
  return h(
    "form.card.login",
    { onsubmit },
    brand(),
    h("p.muted", "Log in as a user of this cluster."),
    field("User", user),
    field("Password", password),
    trouble,
    h("button.primary", "Log in"),
  );
}
