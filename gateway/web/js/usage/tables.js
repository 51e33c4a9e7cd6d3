// What was spent by model, agent, session and day.

import { chatUrl } from "../core/place.js";
import { dayName } from "../ui/dates.js";
import { count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { useStill } from "../ui/still.js";
import { UNNAMED_MODEL } from "./report.js";

/** @import { Report, SessionUsage, Totals } from "./report.js" */

/** @typedef {{id: string, name: unknown, totals: Totals}} Line */

/** @param {{line: Line, gone: boolean}} props */
function Row({ line: { name, totals }, gone }) {
  return html`<tr class=${gone ? "gone" : null}>
    <th scope="row">${name}</th>
    <td class="wide">${count(totals.calls)}</td>
    <td class="wide">${count(totals.input)}</td>
    <td class="wide">${count(totals.cacheRead + totals.cacheWrite)}</td>
    <td class="wide">${count(totals.output)}</td>
    <td>${count(totals.totalTokens)}</td>
    <td>${totals.costText}</td>
  </tr>`;
}

/** @param {{by: string, lines: Line[]}} props */
function Table({ by, lines }) {
  const { rows, props } = useStill(lines, (line) => line.id);
  const title = `By ${by.toLowerCase()}`;
  return html`<h2 class="heading">${title}</h2>
    <table class="spending" aria-label=${title}>
      <thead><tr>
        <th scope="col">${by}</th>
        ${["Calls", "Input", "Cache", "Output"].map((name) => html`<th scope="col" class="wide">${name}</th>`)}
        <th scope="col">Tokens</th>
        <th scope="col">Cost</th>
      </tr></thead>
      <tbody ...${props}>${rows.map(({ key, row, gone }) => html`<${Row} key=${key} line=${row} gone=${gone} />`)}</tbody>
    </table>`;
}

/** @param {{report: Report}} props */
export function ByModel({ report }) {
  const lines = report.aggregates.byModel.map(({ provider, model, totals }) => {
    const name = [provider, model].filter(Boolean).join("/") || UNNAMED_MODEL;
    return { id: name, name, totals };
  });
  return html`<${Table} by="Model" lines=${lines} />`;
}

/** @param {{report: Report}} props */
export function ByAgent({ report }) {
  const lines = report.aggregates.byAgent.map(({ agentId, totals }) => ({ id: agentId, name: agentId, totals }));
  return html`<${Table} by="Agent" lines=${lines} />`;
}

/**
 * @param {SessionUsage} session
 * @returns {Line}
 */
function sessionLine({ key, agentId, derivedTitle, usage }) {
  const url = chatUrl(agentId, key);
  const name = html`<a class="clip" href=${url}>${derivedTitle ?? key}</a>
    ${derivedTitle && html`<small class="clip" title=${key}>${key}</small>`}`;
  return { id: url, name, totals: usage };
}

/** @param {{report: Report}} props */
export function BySession({ report }) {
  return html`<${Table} by="Session" lines=${report.sessions.map(sessionLine)} />`;
}

/** @param {{report: Report}} props */
export function ByDay({ report }) {
  const lines = report.aggregates.costDaily.map((day) => ({ id: day.date, name: dayName(day.date), totals: day }));
  return html`<${Table} by="Day" lines=${lines.reverse()} />`;
}
