// The app: logging in, and which screen the address names.

import { render } from "../vendor/preact.js";
import { Chat } from "./chat.js";
import { resendAfterReload } from "./conversation.js";
import { emit, link, logIn, on } from "./gateway.js";
import { NewThread } from "./new-thread.js";
import { Runtime } from "./runtime.js";
import { Sessions } from "./sessions.js";
import { Sidebar } from "./sidebar.js";
import { complain, html, IconButton, useEffect, useEvents, useState } from "./ui.js";

const TOAST_MS = 10_000;

// A fragment is never sent to a server. It is taken out of the address bar, and of the history, at once.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  return token;
}

function place() {
  const [path, query] = location.hash.slice(2).split("?");
  try {
    const [screen, agent, key] = path.split("/").map(decodeURIComponent);
    return [screen, agent, key, new URLSearchParams(query)];
  } catch {
    return ["", "", "", new URLSearchParams()];
  }
}

const Login = () => html`<form class="login" onSubmit=${(event) => (event.preventDefault(), logIn(event.target.token.value))}>
  <div class="brand"><img src="app/icon.svg" alt="" /><h1>trioclaw</h1></div>
  <label>Token <input name="token" type="password" autocomplete="current-password" required autofocus /></label>
  ${link.problem && html`<p class="bad" role="alert">${link.problem}</p>`}
  <button class="primary">Log in</button>
  <small>Or run <code>trioclaw dashboard</code> for a link that logs you in.</small>
</form>`;

function Toast() {
  const [shown, show] = useState(null);
  useEffect(() => on("toast", show), []);
  useEffect(() => {
    const timer = setTimeout(() => show(null), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return html`<div role="status">${shown && html`<div class="toast">
    ${shown.text} ${shown.undo && html`<button onClick=${() => (show(null), shown.undo())}>Undo</button>`}
    <${IconButton} icon="close" label="Dismiss" onClick=${() => show(null)} />
  </div>`}</div>`;
}

function Shell() {
  const [menu, setMenu] = useState(false);
  useEffect(() => on("menu", () => setMenu(true)), []);
  useEffect(() => void (menu && document.querySelector("nav a").focus()), [menu]);
  const defaults = link.hello.snapshot.sessionDefaults;
  const [screen, agent, key, query] = place();
  const [agentId, sessionKey] = screen === "chat" && key ? [agent, key] : [defaults.defaultAgentId, defaults.mainSessionKey];
  const at = query.has("seq") ? { session: query.get("session"), seq: Number(query.get("seq")) } : null;
  const other = { new: NewThread, sessions: Sessions, runtime: Runtime }[screen];
  return html`<div class="shell ${menu ? "menu" : ""}" onKeyDown=${(event) => event.key === "Escape" && setMenu(false)}>
    <aside onClick=${({ target }) => (target.closest("a") || target.matches("aside")) && setMenu(false)}>
      <${Sidebar} screen=${screen} current=${other ? "" : `${agentId} ${sessionKey}`} />
    </aside>
    <main>
      ${link.state !== "open" && html`<p class="offline" role="alert">Reconnecting… What you send is kept.</p>`}
      ${other
        ? html`<${other} query=${query.get("q") ?? ""} />`
        : html`<${Chat} key=${JSON.stringify([agentId, sessionKey, at])} ...${{ agentId, sessionKey, at }} />`}
    </main>
    <${Toast} />
  </div>`;
}

function App() {
  useEvents("link", "place");
  if (link.state === "login") return html`<${Login} />`;
  return link.hello ? html`<${Shell} />` : html`<p class="login" role="status">Connecting…</p>`;
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token) logIn(token);
  emit("place");
});
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
logIn(takeToken());
resendAfterReload(complain);
render(html`<${App} />`, document.body);
