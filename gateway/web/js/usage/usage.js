// The Usage screen. Its choices are in the address, so that Back from a session returns to the same report.

import { useAgents } from "../core/agents.js";
import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { count } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { DayChart } from "./chart.js";
import { UNNAMED_MODEL } from "./report.js";
import { ByAgent, ByDay, ByModel, BySession } from "./tables.js";

/** @import { Place } from "../core/place.js" */
/** @import { EventOn } from "../ui/html.js" */
/** @import { Report } from "./report.js" */

const PERIODS = { "7d": "Last 7 days", "30d": "Last 30 days", "90d": "Last 90 days", "1y": "Last year" };
const MEASURES = { cost: "Cost", tokens: "Tokens" };
const SESSIONS_FIRST = 10;
const SESSIONS_STEP = 50;
const SESSIONS_MAX = 1000; // The gateway gives no more.
const POLL_MS = 10_000;

/**
 * A choice that is kept in the address under `name`.
 * @param {{query: URLSearchParams, name: string, label: string, value: string, options: [string, string][]}} props
 */
function Choice({ query, name, label, value, options }) {
  /** @param {EventOn} event */
  function choose(event) {
    const changed = new URLSearchParams(query);
    changed.set(name, event.currentTarget.value);
    location.replace(`#/usage?${changed}`);
  }
  return html`<select aria-label=${label} value=${value} onChange=${choose}>
    ${options.map(([one, text]) => html`<option key=${one} value=${one}>${text}</option>`)}
  </select>`;
}

/** @param {{title: string, figure: string, note: unknown}} props */
function Figure({ title, figure, note }) {
  return html`<section class="card" aria-label=${title}>
    <h2>${title}</h2>
    <p class="figure">${figure}</p>
    <small>${note}</small>
  </section>`;
}

/** @param {{totals: Report["totals"]}} props */
function Figures({ totals }) {
  const unpriced = Object.keys(totals.missingCostByModel ?? {}).map((name) => name || UNNAMED_MODEL);
  const costNote = totals.missingCostEntries
    ? `No price is known for ${count(totals.missingCostEntries, "call")}: ${unpriced.join(", ")}`
    : "In US dollars";
  const cache = totals.cacheRead + totals.cacheWrite;
  const tokensNote = `${count(totals.input)} input, ${count(cache)} cache, ${count(totals.output)} output`;
  const callsNote = totals.estimatedCalls > 0 && `The tokens of ${count(totals.estimatedCalls)} are estimated`;
  return html`<div class="cards">
    <${Figure} title="Cost" figure=${totals.costText} note=${costNote} />
    <${Figure} title="Tokens" figure=${count(totals.totalTokens)} note=${tokensNote} />
    <${Figure} title="Model calls" figure=${count(totals.calls)} note=${callsNote} />
  </div>`;
}

/** @param {{report: Report, query: URLSearchParams}} props */
function ChartCard({ report, query }) {
  const usual = report.totals.totalCost > 0 ? "cost" : "tokens";
  const measure = Object.keys(MEASURES).find((one) => one === query.get("chart")) ?? usual;
  const isCost = measure === "cost";
  return html`<section class="card">
    <div class="chart-head">
      <h2>${isCost ? "Cost" : "Tokens"} by day (UTC)</h2>
      <${Choice} query=${query} name="chart" label="Chart" value=${measure} options=${Object.entries(MEASURES)} />
    </div>
    <${DayChart} report=${report} isCost=${isCost} />
  </section>`;
}

/** @param {{report: Report, query: URLSearchParams, onLimit: (limit: number) => void}} props */
function Spent({ report, query, onLimit }) {
  const { sessionCount, byAgent } = report.aggregates;
  const shown = report.sessions.length;
  const hasMore = shown < Math.min(sessionCount, SESSIONS_MAX);
  return html`<${Figures} totals=${report.totals} />
    <${ChartCard} report=${report} query=${query} />
    <${ByModel} report=${report} />
    ${byAgent.length > 1 && html`<${ByAgent} report=${report} />`}
    <${BySession} report=${report} />
    <div class="toolbar">
      <small>
        ${shown < sessionCount && `The costliest ${count(shown)} of ${count(sessionCount)}. `}
        Deleted and incognito sessions are not listed.
      </small>
      ${hasMore && html`<${Action} class="push" act=${() => onLimit(shown + SESSIONS_STEP)}>More sessions<//>`}
    </div>
    <${ByDay} report=${report} />`;
}

/**
 * @param {string} range
 * @param {string} agentId Empty for all agents.
 * @param {number} limit
 * @returns {Promise<Report & {view: string}>} `view` says which period and agent it is of.
 */
async function loadReport(range, agentId, limit) {
  const whose = agentId ? { agentId } : { agentScope: "all" };
  return { ...(await call("sessions.usage", { ...whose, range, limit })), view: `${range} ${agentId}` };
}

/** @param {{place: Place}} props */
export function Usage({ place: { query } }) {
  const range = Object.keys(PERIODS).find((one) => one === query.get("range")) ?? "30d";
  const agentId = query.get("agent") ?? "";
  const [limit, setLimit] = useState(SESSIONS_FIRST);
  const inputs = [range, agentId, limit];
  const found = useLoad(() => loadReport(range, agentId, limit), inputs, { everyMs: POLL_MS, keep: true });
  // The old report stays while more sessions load, but never under the name of another period or agent.
  const report = found.value?.view === `${range} ${agentId}` ? found.value : null;

  const agents = useAgents().map(({ id, name }) => [id, name ?? id]);
  const hasChoice = agents.length > 1 || agentId !== "";
  return html`<${Header} title="Usage" />
    <div class="scroll"><div class="page usage">
      <div class="toolbar">
        <${Choice} query=${query} name="range" label="Period" value=${range} options=${Object.entries(PERIODS)} />
        ${hasChoice && html`<${Choice} query=${query} name="agent" label="Agent" value=${agentId}
          options=${[["", "All agents"], ...agents]} />`}
      </div>
      <${LoadStatus} of=${{ ...found, value: report }} />
      ${report?.totals.calls === 0 && html`<p class="empty">No model was called in this period.</p>`}
      ${report && report.totals.calls > 0 && html`<${Spent} report=${report} query=${query} onLimit=${setLimit} />`}
    </div></div>`;
}
