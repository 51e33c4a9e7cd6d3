// The record of a job's runs, each with what became of its reply.

import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { dateAndTime } from "../ui/dates.js";
import { span } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Listed } from "../ui/listing.js";
import { useStill } from "../ui/still.js";

/** @import { Tone } from "../ui/listing.js" */

/**
 * @typedef {object} Run
 * @property {string} runId
 * @property {number} runAtMs
 * @property {string} status
 * @property {string} [sessionKey]
 * @property {string} [error]
 * @property {number} [durationMs]
 * @property {"delivered" | "unknown" | "not-delivered"} [deliveryStatus]
 * @property {string} [deliveryError]
 * @property {string} [deliverySuppressionReason]
 * @property {string} [deliveryId]
 */

/** @type {Record<string, [string, Tone]>} */
const STATUSES = {
  ok: ["Answered", "done"],
  running: ["Running", "running"],
  error: ["Failed", "failed"],
  dropped: ["Dropped", "failed"],
  cancelled: ["Stopped", ""],
  skipped: ["Skipped", ""],
  missed: ["Missed", ""],
};
const DELIVERIES = { delivered: "Delivered", unknown: "Delivery pending", "not-delivered": "Not delivered" };

/** @param {Run} run */
function deliveryText({ status, deliveryStatus, deliverySuppressionReason }) {
  if (deliverySuppressionReason) return "No reply to send";
  if (status === "error" && deliveryStatus === "delivered") return "Its chat was told";
  return deliveryStatus && DELIVERIES[deliveryStatus];
}

/** @param {{run: Run, agentId: string, gone: boolean, reload: () => Promise<void>}} props */
function RunRow({ run, agentId, gone, reload }) {
  const [status, tone] = STATUSES[run.status] ?? [run.status, ""];
  const when = dateAndTime(run.runAtMs);
  const title = run.sessionKey ? html`<a href=${chatUrl(agentId, run.sessionKey)}>${when}</a>` : when;
  const { durationMs = 0 } = run;
  const facts = [
    durationMs >= 1000 && run.status !== "skipped" ? `${status} after ${span(durationMs)}` : status,
    run.status === "skipped" && !run.error && "The run before it had not ended",
    deliveryText(run),
  ];
  const problem = [run.error, run.deliveryError].filter(Boolean).join(" ");
  const note = problem && html`<small class="bad">${problem}</small>`;
  const mayRetry = may("admin") && run.deliveryStatus === "not-delivered" && Boolean(run.deliveryId);

  async function retry() {
    await call("deliveries.retry", { agentId, id: run.deliveryId });
    await reload();
  }
  return html`<${Listed} title=${title} tone=${run.deliveryError ? "failed" : tone} facts=${facts} note=${note} gone=${gone}>
    ${mayRetry && html`<${Action} disabled=${gone} act=${retry}>Retry delivery<//>`}
  <//>`;
}

/** @param {{runs: Run[], agentId: string, reload: () => Promise<void>}} props */
export function Runs({ runs, agentId, reload }) {
  const { rows, props } = useStill(runs, (run) => run.runId);
  if (!rows.length) return html`<p><small>No run yet.</small></p>`;
  return html`<ul class="listing" aria-label="Runs" ...${props}>
    ${rows.map(({ key, row, gone }) => {
      return html`<${RunRow} key=${key} run=${row} agentId=${agentId} gone=${gone} reload=${reload} />`;
    })}
  </ul>`;
}
