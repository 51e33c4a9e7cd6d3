// The Sessions screen. Its search, filters and page are in its address, so Back and a reload return to them.

import { useAgents } from "../core/agents.js";
import { Header } from "../ui/header.js";
import { html, useLayoutEffect, useState } from "../ui/html.js";
import { Messages, NamedSessions } from "./search.js";
import { useSelection } from "./selection.js";
import { SessionList } from "./table.js";

/** @import { Place } from "../core/place.js" */
/** @import { EventOn } from "../ui/html.js" */

/** @typedef {{q: string, agent: string, show: string}} Filters */

const TRAIL_SEPARATOR = "~";

/** @type {Record<string, object>} */
const VIEWS = {
  Current: {},
  Conversations: { background: false },
  "Jobs and subagents": { background: true },
  "Active in the last hour": { activeMinutes: 60 },
  Exhausted: { exhausted: true },
  Archived: { archived: true },
};

/** @param {Filters & {offset?: number, trail?: string}} wanted */
function go(wanted) {
  const given = Object.entries(wanted).filter(([, value]) => value);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  location.hash = query.size ? `#/sessions?${query}` : "#/sessions";
}

/** @param {{filters: Filters, onRepeat: () => void}} props */
function FilterForm({ filters, onRepeat }) {
  const [typed, setTyped] = useState(filters.q);
  useLayoutEffect(() => setTyped(filters.q), [filters.q]);

  /** @param {Event} event */
  function search(event) {
    event.preventDefault();
    if (typed.trim() === filters.q) onRepeat(); // The address stays the same, but there may be new hits.
    go({ ...filters, q: typed.trim() });
  }
  /** @param {EventOn} event */
  function type({ currentTarget: { value } }) {
    setTyped(value);
    if (!value && filters.q) go({ ...filters, q: "" });
  }
  /** @param {EventOn<HTMLSelectElement>} event */
  const choose = ({ currentTarget: { name, value } }) => go({ ...filters, [name]: value });

  return html`<form class="toolbar" role="search" onSubmit=${search}>
    <input type="search" aria-label="Search messages and names" placeholder="Search messages and names"
      autocomplete="off" value=${typed} onInput=${type} />
    <select name="agent" aria-label="Agent" value=${filters.agent} onChange=${choose}>
      <option value="">All agents</option>
      ${useAgents().map((agent) => html`<option value=${agent.id}>${agent.name ?? agent.id}</option>`)}
    </select>
    <select name="show" aria-label="Show" value=${filters.show || "Current"} disabled=${Boolean(filters.q)} onChange=${choose}>
      ${Object.keys(VIEWS).map((name) => html`<option value=${name}>${name}</option>`)}
    </select>
  </form>`;
}

/** @param {{filters: Filters, query: URLSearchParams}} props */
function Found({ filters, query }) {
  const trail = query.get("trail")?.split(TRAIL_SEPARATOR) ?? [];
  /** @param {string[]} next */
  const onTrail = (next) => go({ ...filters, trail: next.join(TRAIL_SEPARATOR) });
  return html`<${NamedSessions} query=${filters.q} agentId=${filters.agent} />
    <${Messages} query=${filters.q} agentId=${filters.agent} trail=${trail} onTrail=${onTrail} />`;
}

/** @param {{place: Place}} props */
export function Sessions({ place: { query } }) {
  const selection = useSelection();
  const filters = { q: query.get("q") ?? "", agent: query.get("agent") ?? "", show: query.get("show") ?? "" };
  const [repeats, setRepeats] = useState(0);
  const key = JSON.stringify([filters, repeats]);
  const filter = { ...VIEWS[filters.show], agentId: filters.agent };
  const offset = Number(query.get("offset")) || 0;
  /** @param {number} next */
  const onOffset = (next) => go({ ...filters, offset: next });
  return html`<${Header} title="Sessions" />
    <div class="scroll"><div class="page">
      <${FilterForm} filters=${filters} onRepeat=${() => setRepeats(repeats + 1)} />
      ${filters.q
        ? html`<${Found} key=${key} filters=${filters} query=${query} />`
        : html`<${SessionList} key=${key} ...${{ filter, offset, onOffset, selection }} />`}
    </div></div>`;
}
