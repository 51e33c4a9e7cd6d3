// Numbers, times and names as people read them.

/** @import { SessionRow } from "../core/protocol.js" */

/** @param {Partial<SessionRow> & {key: string}} row */
export function titleOf(row) {
  const rest = row.key.replace(/^agent:[^:]+:/, "");
  if (row.label) return row.label;
  if (row.forkedFrom) return `${row.derivedTitle ?? "New thread"} (fork)`;
  if (row.isMain) return "Home";
  if (row.kind === "group") return row.subject ?? rest;
  if (row.senderLabel && /(^|:)(direct|dm):/.test(rest)) return row.senderLabel;
  return row.derivedTitle ?? (rest.startsWith("dashboard:") ? "New thread" : rest);
}

/** @param {number} ms */
export function span(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  if (s < 86_400) return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
  return `${Math.floor(s / 86_400)} d`;
}

/** @param {number} at */
export function ago(at) {
  const ms = Date.now() - at;
  return ms < 60_000 ? "just now" : `${span(ms).replace(/h .*/, "h")} ago`;
}

/**
 * @param {number} number
 * @param {string} [noun]
 */
export function count(number, noun) {
  const digits = number.toLocaleString("en");
  if (!noun) return digits;
  return number === 1 ? `${digits} ${noun}` : `${digits} ${noun}s`;
}

/** @param {number} number */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  const unit = ["B", "KB", "MB", "GB", "TB"][power];
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
