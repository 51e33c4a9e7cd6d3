// A session's state and origin, in words.

import { titleOf } from "../ui/format.js";

/** @import { SessionRow } from "../core/protocol.js" */

/** @typedef {{dot: string, words: string}} Status `dot` is the class of its mark. */

/** @type {Record<string, Status>} */
const STATUSES = {
  running: { dot: "running", words: "running" },
  queued: { dot: "paused", words: "queued" },
  retrying: { dot: "paused", words: "waiting to retry" },
  "waiting-for-model": { dot: "paused", words: "waiting for the model" },
  parked: { dot: "paused", words: "parked" },
  exhausted: { dot: "failed", words: "exhausted" },
  done: { dot: "done", words: "done" },
  failed: { dot: "failed", words: "failed" },
  killed: { dot: "", words: "stopped" },
};

/**
 * @param {SessionRow} row
 * @returns {Status}
 */
export function statusOf(row) {
  if (row.archived) return { dot: "", words: `archived (${row.archiveReason})` };
  return STATUSES[row.activity ?? row.status ?? ""] ?? { dot: "", words: "new" };
}

/**
 * Where its messages come from, as far as its title does not say so.
 * @param {Partial<SessionRow> & {key: string}} row
 */
export function originOf(row) {
  const title = titleOf(row);
  const parts = [row.senderLabel ?? row.subject, row.channel];
  return parts.filter((part) => part && part !== title).join(" · ");
}
