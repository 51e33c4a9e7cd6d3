import { logIn } from "../core/login.js";
import { html, useLayoutEffect, useRef } from "../ui/html.js";

/** @param {{problem: string}} props */
export function LoginForm({ problem }) {
  const field = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => field.current?.focus(), []);

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    const token = field.current?.value.trim();
    if (token) logIn(token);
  }
  return html`<main><form class="login" onSubmit=${submit}>
    <div class="brand"><img src="app/icon.svg" alt="" /><h1>trioclaw</h1></div>
    <label>Token <input ref=${field} name="token" type="password" autocomplete="current-password" required /></label>
    ${problem && html`<p class="bad" role="alert">${problem}</p>`}
    <button class="primary">Log in</button>
    <small>Or run <code>trioclaw dashboard</code> for a link that logs you in.</small>
  </form></main>`;
}
