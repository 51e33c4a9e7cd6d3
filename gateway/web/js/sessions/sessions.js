// @ts-nocheck
// The table of all sessions, and transcript search.

import { useAgents } from "../core/agents.js";
import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { addressOf, archive, idOf, patch } from "../sidebar/directory.js";
import { Bar } from "../ui/bar.js";
import { ago, count, titleOf } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { useLoad } from "../ui/load.js";
import { complain, toast } from "../ui/toast.js";

const PAGE = 50;
const VIEWS = { Current: {}, "Active in the last hour": { activeMinutes: 60 }, Archived: { archived: true } };

function marked(text, query) {
  const words = query.match(/[\p{L}\p{N}]+/gu);
  if (!words) return text;
  return text.split(new RegExp(`(${words.join("|")})`, "iu")).map((part, index) => (index % 2 ? html`<mark>${part}</mark>` : part));
}

function stateOf(row) {
  if (row.restartRecoveryStatus) return ["failed", "exhausted"];
  if (row.archived) return ["", `archived (${row.archiveReason})`];
  return row.hasActiveRun ? ["running", "running"] : [row.status, { killed: "stopped" }[row.status] ?? row.status ?? "new"];
}

function Results({ query, agentId }) {
  const found = useLoad(() => call("sessions.search", { query, agentId, limit: 50, scope: {} }), [query, agentId]).value;
  if (!found) return null;
  const rows = new Map(found.sessions.map((row) => [idOf(row), row]));
  return html`<p role="status">${found.results.length ? "" : "No message holds all of those words."}</p>
    <ul class="results">
      ${found.results.map((hit) => {
        const row = { agentId: hit.agentId, key: hit.sessionKey };
        return html`<li><a href=${chatUrl(hit.agentId, hit.sessionKey, { session: hit.sessionId, seq: hit.seq })}>
          <small>${titleOf(rows.get(idOf(row)) ?? row)} · ${hit.role} · ${ago(hit.timestamp)}</small><span>${marked(hit.snippet, query)}</span>
        </a></li>`;
      })}
    </ul>`;
}

function Table({ view, agentId }) {
  const [offset, setOffset] = useState(0);
  const [chosen, setChosen] = useState(new Set());
  const [version, setVersion] = useState(0);
  const page = useLoad(() => call("sessions.list", { ...VIEWS[view], agentId, limit: PAGE, offset }), [offset, version], { everyMs: 3000, keep: true }).value;
  if (!page) return null;
  const rows = page.sessions.filter((row) => chosen.has(idOf(row)));
  const toggle = (id) => setChosen(new Set(chosen.has(id) ? [...chosen].filter((other) => other !== id) : [...chosen, id]));
  const action = (label, work) => {
    const onClick = () => work().catch(complain).finally(() => (setChosen(new Set()), setVersion(version + 1)));
    return html`<button disabled=${!rows.length} onClick=${onClick}>${label}</button>`;
  };
  const each = (act) => () => Promise.all(rows.map(act));

  async function remove() {
    if (!confirm(`Delete ${rows.length} sessions? Their transcripts are kept only as archive files.`)) return;
    await each((row) => call("sessions.delete", addressOf(row)))();
    toast(`Deleted ${rows.length}.`);
  }

  return html`<div class="toolbar">
      ${may("write") && view === "Archived" && action("Restore", each((row) => patch(row, { archived: false })))}
      ${may("write") && view !== "Archived" && [action("Pin", each((row) => patch(row, { pinned: true }))), action("Archive", () => archive(rows))]}
      ${may("admin") && action("Delete", remove)}
      <small class="push">${page.count ? `${count(offset + 1)}–${count(offset + page.count)} of ${count(page.totalCount)}` : "None"}</small>
      <button aria-label="Previous page" disabled=${!offset} onClick=${() => setOffset(offset - PAGE)}>‹</button>
      <button aria-label="Next page" disabled=${!page.hasMore} onClick=${() => setOffset(offset + PAGE)}>›</button>
    </div>
    <table class="sessions">
      <thead><tr>
        <th><input type="checkbox" aria-label="Select all" checked=${rows.length > 0 && rows.length === page.count}
          onChange=${({ target }) => setChosen(new Set(target.checked ? page.sessions.map(idOf) : []))} /></th>
        <th>Session</th><th>Status</th><th class="wide">Context</th><th class="wide">Model</th><th class="wide">Updated</th>
      </tr></thead>
      <tbody>${page.sessions.map((row) => html`<tr key=${idOf(row)}>
        <td><input type="checkbox" aria-label="Select ${titleOf(row)}" checked=${chosen.has(idOf(row))} onChange=${() => toggle(idOf(row))} /></td>
        <td><a class="clip" href=${chatUrl(row.agentId, row.key)}>${titleOf(row)}</a><small class="clip">${row.key}</small></td>
        <td title=${row.lastRunError}><span class="dot ${stateOf(row)[0]}"></span>${stateOf(row)[1]}</td>
        <td class="wide"><${Bar} value=${row.totalTokens} max=${row.contextTokens} label="${count(row.totalTokens)} of ${count(row.contextTokens)} tokens" /></td>
        <td class="wide">${row.model}</td><td class="wide">${ago(row.updatedAt)}</td>
      </tr>`)}</tbody>
    </table>`;
}

export function Sessions({ place }) {
  const query = place.query.get("q") ?? "";
  const agents = useAgents();
  const [agentId, setAgent] = useState("");
  const [view, setView] = useState("Current");
  const search = (text) => (location.hash = `#/sessions${text ? `?${new URLSearchParams({ q: text })}` : ""}`);
  return html`<${Header} title="Sessions" />
    <div class="scroll"><div class="page">
      <form class="toolbar" role="search" onSubmit=${(event) => (event.preventDefault(), search(event.target.q.value.trim()))}>
        <input name="q" type="search" aria-label="Search messages" placeholder="Search messages" autocomplete="off" defaultValue=${query}
          onInput=${({ target }) => target.value || search("")} />
        <select aria-label="Agent" onChange=${({ target }) => setAgent(target.value)}>
          <option value="">All agents</option>
          ${agents.map((agent) => html`<option value=${agent.id}>${agent.name ?? agent.id}</option>`)}
        </select>
        <select aria-label="Show" disabled=${Boolean(query)} onChange=${({ target }) => setView(target.value)}>
          ${Object.keys(VIEWS).map((name) => html`<option>${name}</option>`)}
        </select>
      </form>
      ${query ? html`<${Results} query=${query} agentId=${agentId} />` : html`<${Table} key=${view + agentId} view=${view} agentId=${agentId} />`}
    </div></div>`;
}
