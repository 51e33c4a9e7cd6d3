// The sidebar: Home, the pinned, threads with their children, and groups.

import { archive, directory, idOf, togglePin } from "./directory.js";
import { isAdmin, link, logOut, mayWrite } from "./gateway.js";
import { chatUrl, html, Icon, IconButton, titleOf, useEvents } from "./ui.js";

const HOMES_MAX = 8;

function Item({ row, current, childrenOf, depth = 0 }) {
  const failure = row.restartRecoveryStatus ? "Recovery exhausted" : row.status === "failed" && row.lastRunError;
  const mark = row.hasActiveRun ? "running" : row.unread && "unread";
  const children = depth < 5 ? childrenOf(row) : [];
  const suffix = row.isMain && directory.agents.length > 1 ? ` · ${row.agentId}` : "";
  return html`<li>
    <div class="item">
      <a href=${chatUrl(row.agentId, row.key)} aria-current=${idOf(row) === current ? "page" : null}>
        <span class="clip">${row.incognito && html`<span class="badge">Incognito</span> `}${titleOf(row)}${suffix}</span>
        ${mark && html`<span class="dot ${mark}" role="img" aria-label=${mark}></span>`}
        ${failure && html`<small class="clip bad" title=${failure}>${failure}</small>`}
      </a>
      ${mayWrite() && !row.isMain && !row.incognito &&
      html`<span class="actions">
        ${!depth && html`<${IconButton} icon="pin" label="${row.pinned ? "Unpin" : "Pin"} ${titleOf(row)}" onClick=${() => togglePin(row)} />`}
        <${IconButton} icon="archive" label="Archive ${titleOf(row)}" onClick=${() => archive([row])} />
      </span>`}
    </div>
    ${children.length > 0 &&
    html`<ul>${children.map((child) => html`<${Item} key=${idOf(child)} ...${{ row: child, current, childrenOf }} depth=${depth + 1} />`)}</ul>`}
  </li>`;
}

function switchTheme() {
  const dark = getComputedStyle(document.documentElement).getPropertyValue("--dark") === "1";
  localStorage.setItem("theme", (document.documentElement.dataset.theme = dark ? "light" : "dark"));
}

export function Sidebar({ screen, current }) {
  useEvents("directory");
  const rows = [...directory.rows.values()].sort((a, b) => b.updatedAt - a.updatedAt);
  const parentOf = (row) => {
    const parent = directory.rows.get(idOf({ agentId: row.parentAgentId, key: row.parentSessionKey }));
    return parent && (row.spawnedBy || !parent.isMain) ? idOf(parent) : null;
  };
  const childrenOf = (row) => rows.filter((other) => parentOf(other) === idOf(row));
  const roots = rows.filter((row) => !row.isMain && !parentOf(row));
  const global = link.hello.snapshot.sessionDefaults.scope === "global";
  const homes = directory.agents.slice(0, HOMES_MAX).map(({ id }) => {
    const home = { agentId: id, key: global ? "global" : `agent:${id}:main`, isMain: true };
    return directory.rows.get(idOf(home)) ?? home;
  });
  const sections = {
    "": homes,
    Pinned: roots.filter((row) => row.pinned),
    Threads: roots.filter((row) => !row.pinned && row.kind !== "group" && !row.isBackground),
    Groups: roots.filter((row) => !row.pinned && row.kind === "group"),
  };
  const tab = (name, label) => html`<a href="#/${name}" aria-current=${screen === name ? "page" : null}>${label}</a>`;
  return html`<nav aria-label="Sessions">
    <div class="brand"><img src="app/icon.svg" alt="" />trioclaw</div>
    ${mayWrite() && html`<a class="button" href="#/new"><${Icon} name="plus" />New thread</a>`}
    <div class="lists">
      ${Object.entries(sections).map(([name, found]) => found.length > 0 && html`<section key=${name}>
        ${name && html`<h2>${name}</h2>`}
        <ul>${found.map((row) => html`<${Item} key=${idOf(row)} ...${{ row, current, childrenOf }} />`)}</ul>
      </section>`)}
    </div>
    <div class="tabs">
      ${tab("sessions", "Sessions")} ${isAdmin() && tab("runtime", "Runtime")}
      <${IconButton} icon="theme" label="Switch theme" onClick=${switchTheme} />
      <${IconButton} icon="out" label="Log out" onClick=${logOut} />
    </div>
  </nav>`;
}
