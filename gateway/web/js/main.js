// Starts the app.

import { render } from "../vendor/preact.js";
import { logIn, login, resume } from "./core/login.js";
import { takeToken } from "./core/place.js";
import { isLoggedIn } from "./core/store.js";
import { keepFocus } from "./frame/focus.js";
import { LoginForm } from "./frame/login-form.js";
import { Shell } from "./frame/shell.js";
import { restoreTheme } from "./frame/theme.js";
import { html } from "./ui/html.js";

function App() {
  login.signal.use();
  if (!login.id) return html`<${LoginForm} problem=${login.problem} />`;
  if (!isLoggedIn()) return html`<p class="login" role="status">Connecting…</p>`;
  return html`<${Shell} key=${login.id} />`;
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token) logIn(token);
  login.signal.changed();
});
restoreTheme();
keepFocus();
resume(takeToken());
render(html`<${App} />`, document.body);
