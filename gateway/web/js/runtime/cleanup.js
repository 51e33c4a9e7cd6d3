// A cleanup's preview, and then what became of each of its steps.

import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { count } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { PagesLine } from "../ui/pager.js";

/** @typedef {{action: string, reason: string, name: string, sessionId?: string, permanent?: boolean}} Step */
/** @typedef {{actions: Step[], afterCount: number, deferredReason?: string}} Report */

const PAGE = 100;

/** @param {Step} step */
const targetOf = (step) => JSON.stringify([step.action, step.name, step.sessionId]);

/** @param {{step: Step, isSkipped: boolean}} props */
function StepLine({ step, isSkipped }) {
  const which = step.sessionId ? ` (${step.sessionId.slice(0, 8)})` : "";
  return html`<li>
    <b>${step.action}</b> ${step.name}${which} <small>${step.reason}</small>
    ${step.permanent && !isSkipped && html`${" "}<span class="badge permanent">permanent</span>`}
    ${isSkipped && html`${" "}<span class="badge">skipped</span>`}
  </li>`;
}

/** @param {{steps: Step[], skipped: Set<Step>}} props */
function Steps({ steps, skipped }) {
  const [offset, setOffset] = useState(0);
  /** @param {Step} step */
  const weightOf = (step) => (skipped.has(step) ? 2 : Number(step.permanent ?? false));
  const shown = steps.toSorted((a, b) => weightOf(b) - weightOf(a)).slice(offset, offset + PAGE);
  return html`<${PagesLine} of="steps" page=${{ offset, limit: PAGE, total: steps.length }} onOffset=${setOffset} />
    <ul key=${offset} class="steps" aria-label="Steps" tabindex="0">
      ${shown.map((step) => html`<${StepLine} step=${step} isSkipped=${skipped.has(step)} />`)}
    </ul>`;
}

/** @param {{preview: Report, onApply: () => Promise<void>}} props */
function Planned({ preview: { actions, afterCount, deferredReason }, onApply }) {
  if (actions.length === 0) {
    return deferredReason ? `The store could not be examined: ${deferredReason}.` : "Nothing to clean up.";
  }
  const losses = actions.filter((step) => step.permanent).length;
  return html`<span>${count(actions.length, "step")}; ${count(afterCount, "session")} would be left.</span>
    ${losses > 0 && html`<b class="bad">${count(losses)} cannot be undone.</b>`}
    <${Action} class=${losses > 0 ? "danger" : "primary"} act=${onApply}>Apply<//>`;
}

/** @param {{report: Report, skipped: number}} props */
function Applied({ report: { actions, afterCount, deferredReason }, skipped }) {
  const why = deferredReason ? `the cleanup was deferred (${deferredReason})` : "no longer due";
  return html`<span>Took ${count(actions.length, "step")}; ${count(afterCount, "session")} left.</span>
    ${skipped > 0 && html`<b>${count(skipped)} skipped: ${why}.</b>`}`;
}

/** @param {{agentId: string, preview: Report, onApplied: () => Promise<void>}} props */
export function Cleanup({ agentId, preview, onApplied }) {
  const [report, setReport] = useState(/** @type {Report | null} */ (null));
  async function apply() {
    setReport(await call("sessions.cleanup", { agent: agentId, enforce: true, only: preview.actions }));
    await onApplied();
  }
  const taken = new Set(report?.actions.map(targetOf));
  const skipped = new Set(report ? preview.actions.filter((step) => !taken.has(targetOf(step))) : []);
  const steps = report ? [...skipped, ...report.actions] : preview.actions;
  return html`<div class="toolbar" role="status">
      ${report
        ? html`<${Applied} report=${report} skipped=${skipped.size} />`
        : html`<${Planned} preview=${preview} onApply=${apply} />`}
    </div>
    ${steps.length > 0 && html`<${Steps} key=${Boolean(report)} steps=${steps} skipped=${skipped} />`}`;
}
