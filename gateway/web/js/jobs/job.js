// A job as the protocol gives it, and the words for it.

import { dateAndTime } from "../ui/dates.js";
import { ago, count, span } from "../ui/format.js";

/** @import { Tone } from "../ui/listing.js" */

/** @typedef {{kind: string, expr?: string, tz?: string, everyMs?: number, at?: string}} Schedule */
/** @typedef {{channel?: string, to?: string, accountId?: string, threadId?: string | null}} Chat */

/**
 * @typedef {object} JobState
 * @property {number | null} nextRunAtMs
 * @property {boolean} [paused]
 * @property {number} [runningAtMs]
 * @property {number} [lastRunAtMs]
 * @property {"ok" | "error" | "skipped"} [lastRunStatus]
 * @property {string} [lastError]
 * @property {string} [lastDeliveryStatus]
 * @property {string} [lastDeliveryError]
 * @property {string} [deliverySuppressionReason]
 * @property {number} [consecutiveErrors]
 */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} agentId
 * @property {string} name
 * @property {string} [displayName]
 * @property {string} [description]
 * @property {string} [author]
 * @property {Schedule} schedule
 * @property {{message: string, model?: string, thinking?: string, timeoutSeconds?: number}} payload
 * @property {Chat & {mode: "announce" | "none"}} delivery
 * @property {string} sessionTarget
 * @property {"once" | "skip"} missed
 * @property {boolean} [deleteAfterRun]
 * @property {string} configRevision
 * @property {JobState} state
 */

export const UNITS_MS = { day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000 };
const NAME_CHARS = 60;

/**
 * Two agents may have a job of the same id, so each call names both.
 * @param {Job} job
 */
export const idOf = ({ id, agentId }) => ({ id, agentId });

/** @param {Job} job */
export const jobUrl = (job) => `#/jobs/${encodeURIComponent(job.agentId)}/${encodeURIComponent(job.id)}`;

/** @param {Job} job */
export function nameOf({ displayName, name, payload: { message } }) {
  const start = message.length > NAME_CHARS ? `${message.slice(0, NAME_CHARS)}…` : message;
  return displayName || name || start;
}

/**
 * An interval in the largest unit that divides it.
 * @param {number} ms
 */
export function inUnits(ms) {
  const [unit, size] = Object.entries(UNITS_MS).find(([, size]) => ms % size === 0) ?? ["second", 1000];
  return { amount: ms / size, unit };
}

/** @param {Schedule} schedule */
export function scheduleText({ expr, tz, everyMs, at = "" }) {
  if (expr) return `${expr} (${tz ?? "the gateway's time"})`;
  if (!everyMs) return `Once, on ${dateAndTime(Date.parse(at))}`;
  const { amount, unit } = inUnits(everyMs);
  return amount === 1 ? `Every ${unit}` : `Every ${count(amount, unit)}`;
}

/** @param {Job["delivery"]} delivery */
export function destinationText({ mode, channel, accountId, to, threadId }) {
  if (mode === "none") return "No chat";
  if (!channel) return "The conversation where it was set";
  const chat = `${to} on ${channel}/${accountId}`;
  return threadId ? `${chat}, thread ${threadId}` : chat;
}

/** @param {JobState} state */
export function nextText({ paused, nextRunAtMs, runningAtMs }) {
  if (paused) return "Paused";
  if (nextRunAtMs === null) return runningAtMs ? "No further run" : "Finished";
  return `Next in ${span(nextRunAtMs - Date.now())}`;
}

/** @param {JobState} state */
export function lastText({ runningAtMs, lastRunAtMs, lastRunStatus }) {
  if (runningAtMs) return "Running";
  if (!lastRunAtMs) return "No run yet";
  return `${lastRunStatus === "skipped" ? "Skipped" : "Ran"} ${ago(lastRunAtMs)}`;
}

/**
 * What went wrong in the last run or with its reply, if anything did.
 * @param {JobState} state
 */
export function problemOf(state) {
  const { lastError = "", lastDeliveryError = "", consecutiveErrors = 0 } = state;
  if (consecutiveErrors > 1) return `Failed ${consecutiveErrors} times in a row. ${lastError}`;
  if (state.lastRunStatus === "error") return `No answer. ${lastError}`;
  if (state.lastRunStatus === "skipped") return lastError;
  const isLost = state.lastDeliveryStatus === "not-delivered" && !state.deliverySuppressionReason;
  if (isLost) return `Not delivered. ${lastDeliveryError}`;
  return lastDeliveryError && `Delivery pending. ${lastDeliveryError}`;
}

/**
 * @param {JobState} state
 * @returns {Tone}
 */
export function toneOf(state) {
  if (state.runningAtMs) return "running";
  if (problemOf(state)) return "failed";
  return state.nextRunAtMs === null ? "" : "done";
}
