// @ts-nocheck
// The sidebar: Home, the pinned, threads with their children, and groups.

import { useAgents } from "../core/agents.js";
import { chatUrl } from "../core/place.js";
import { may, sessionDefaults } from "../core/store.js";
import { titleOf } from "../ui/format.js";
import { html } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { archive, directory, idOf, togglePin } from "./directory.js";

const HOMES_MAX = 8;

function Item({ row, current, childrenOf, depth = 0 }) {
  const failure = row.restartRecoveryStatus ? "Recovery exhausted" : row.status === "failed" && row.lastRunError;
  const mark = row.hasActiveRun ? "running" : row.unread && "unread";
  const children = depth < 5 ? childrenOf(row) : [];
  const suffix = useAgents().length > 1 && row.isMain ? ` · ${row.agentId}` : "";
  return html`<li>
    <div class="item">
      <a href=${chatUrl(row.agentId, row.key)} aria-current=${idOf(row) === current ? "page" : null}>
        <span class="clip">${row.incognito && html`<span class="badge">Incognito</span> `}${titleOf(row)}${suffix}</span>
        ${mark && html`<span class="dot ${mark}" role="img" aria-label=${mark}></span>`}
        ${failure && html`<small class="clip bad" title=${failure}>${failure}</small>`}
      </a>
      ${may("write") && !row.isMain && !row.incognito &&
      html`<span class="actions">
        ${!depth && html`<${IconButton} icon="pin" label="${row.pinned ? "Unpin" : "Pin"} ${titleOf(row)}" onClick=${() => togglePin(row)} />`}
        <${IconButton} icon="archive" label="Archive ${titleOf(row)}" onClick=${() => archive([row])} />
      </span>`}
    </div>
    ${children.length > 0 &&
    html`<ul>${children.map((child) => html`<${Item} key=${idOf(child)} ...${{ row: child, current, childrenOf }} depth=${depth + 1} />`)}</ul>`}
  </li>`;
}

export function Sidebar({ current: chat }) {
  const current = chat && idOf({ agentId: chat.agentId, key: chat.sessionKey });
  const agents = useAgents();
  directory.use();
  const rows = [...directory.get().rows.values()].sort((a, b) => b.updatedAt - a.updatedAt);
  const parentOf = (row) => {
    const parent = directory.get().rows.get(idOf({ agentId: row.parentAgentId, key: row.parentSessionKey }));
    return parent && (row.spawnedBy || !parent.isMain) ? idOf(parent) : null;
  };
  const childrenOf = (row) => rows.filter((other) => parentOf(other) === idOf(row));
  const roots = rows.filter((row) => !row.isMain && !parentOf(row));
  const global = sessionDefaults().scope === "global";
  const homes = agents.slice(0, HOMES_MAX).map(({ id }) => {
    const home = { agentId: id, key: global ? "global" : `agent:${id}:main`, isMain: true };
    return directory.get().rows.get(idOf(home)) ?? home;
  });
  const sections = {
    "": homes,
    Pinned: roots.filter((row) => row.pinned),
    Threads: roots.filter((row) => !row.pinned && row.kind !== "group" && !row.isBackground),
    Groups: roots.filter((row) => !row.pinned && row.kind === "group"),
  };
  return html`<div class="lists">
      ${Object.entries(sections).map(([name, found]) => found.length > 0 && html`<section key=${name}>
        ${name && html`<h2>${name}</h2>`}
        <ul>${found.map((row) => html`<${Item} key=${idOf(row)} ...${{ row, current, childrenOf }} />`)}</ul>
      </section>`)}
    </div>`;
}
