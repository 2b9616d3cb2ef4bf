// The admin token, with which the host shows the texts of errors. It lasts as long as this tab.

import { update } from "./dom.js";

const KEY = "neap-admin-token";

const form = document.getElementById("unlock");

export function tokenHeaders() {
  const token = sessionStorage.getItem(KEY);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

// Asks for the token while the host hides texts from this page. `sent` is what tokenHeaders() gave
// for the request.
export function askForToken(status, sent) {
  form.hidden = !status.redacted;
  const refused = status.redacted && sent.Authorization;
  update(form.elements.verdict, [refused ? "That is not this host's token." : ""]);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, form.elements.token.value.trim());
  form.elements.token.value = "";
});
