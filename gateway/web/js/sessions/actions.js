// What can be done to sessions, one or many. Each reports what the gateway really did.

import { call } from "../core/store.js";
import { count, reasonOf, titleOf } from "../ui/format.js";
import { complain, toast } from "../ui/toast.js";

/** @import { SessionRow } from "../core/protocol.js" */

/** @typedef {{agentId: string, key: string}} Named */
/** @typedef {{done: SessionRow[], failures: string[]}} Outcome */

/** @param {Named} row */
export const idOf = (row) => `${row.agentId} ${row.key}`;

/** @param {Named} row */
export const addressOf = (row) => ({ key: row.key, agentId: row.agentId });

/**
 * @param {Named} row
 * @param {object} changes
 */
export const patch = (row, changes) => call("sessions.patch", { ...addressOf(row), ...changes });

/** @param {SessionRow} row */
export function canPin(row) {
  const isTopLevel = /^(global|agent:[^:]+:main)$/.test(row.parentSessionKey ?? "global");
  return isTopLevel && !row.spawnedBy;
}

/** @param {SessionRow} row */
export const togglePin = (row) => patch(row, { pinned: !row.pinned }).catch(complain);

/**
 * One row's failure does not stop the others.
 * @param {SessionRow[]} rows
 * @param {(row: SessionRow) => Promise<unknown>} act
 * @returns {Promise<Outcome>}
 */
async function applyTo(rows, act) {
  const results = await Promise.allSettled(rows.map(act));
  const done = rows.filter((_, index) => results[index].status === "fulfilled");
  const failures = results.flatMap((result, index) =>
    result.status === "rejected" ? [`${titleOf(rows[index])}: ${reasonOf(result.reason)}`] : [],
  );
  return { done, failures };
}

/**
 * @param {string} verb
 * @param {Outcome} outcome
 * @param {() => unknown} [undo]
 * @returns {SessionRow[]} The rows that it was done to.
 */
function report(verb, { done, failures }, undo) {
  let text = done.length === 1 ? `${verb}.` : `${verb} ${count(done.length)}.`;
  if (failures.length > 0) {
    text = `${verb} ${count(done.length)} of ${count(done.length + failures.length)}. ${failures[0]}`;
  }
  toast(text, done.length > 0 ? undo : undefined);
  return done;
}

/** @param {SessionRow[]} rows */
export async function archive(rows) {
  const outcome = await applyTo(rows, (row) => patch(row, { archived: true }));
  async function undo() {
    const moved = outcome.done.filter((row) => !row.archived);
    report("Restored", await applyTo(moved, (row) => patch(row, { archived: false, pinned: row.pinned })));
  }
  return report("Archived", outcome, undo);
}

/** @param {SessionRow[]} rows */
export async function restore(rows) {
  return report("Restored", await applyTo(rows, (row) => patch(row, { archived: false })));
}

/**
 * @param {SessionRow[]} rows
 * @param {boolean} pinned
 */
export async function setPinned(rows, pinned) {
  return report(pinned ? "Pinned" : "Unpinned", await applyTo(rows, (row) => patch(row, { pinned })));
}

/** @param {SessionRow[]} rows */
export async function remove(rows) {
  /** @param {SessionRow} row */
  async function removeOne(row) {
    const answer = await call("sessions.delete", addressOf(row));
    if (!answer.deleted) throw new Error("It was gone already.");
  }
  return report("Deleted", await applyTo(rows, removeOne));
}
