// Where each session stands in the sidebar, and the line under its name.

import { sessionDefaults } from "../core/store.js";
import { idOf } from "../sessions/actions.js";
import { originOf } from "../sessions/describe.js";
import { dateAndTime } from "../ui/dates.js";
import { titleOf } from "../ui/format.js";
import { useRef } from "../ui/html.js";
import { useStillRows } from "../ui/still.js";

/** @import { Agent, SessionRow } from "../core/protocol.js" */

/**
 * @typedef {object} Entry
 * @property {string} id
 * @property {SessionRow} row
 * @property {string} place A section's name, or its parent's id.
 * @property {string} note
 * @property {boolean} hasNote
 * @property {boolean} [gone]
 */

export const SECTIONS = ["", "Pinned", "Threads", "Groups", "New"];
const HOMES_MAX = 8;
const NEW_MAX = 20;

/**
 * An agent's Home is listed before it exists.
 * @param {Agent} agent
 */
function emptyHome({ id }) {
  const key = sessionDefaults().scope === "global" ? "global" : `agent:${id}:main`;
  return /** @type {SessionRow} */ ({ agentId: id, key, isMain: true });
}

/**
 * @param {SessionRow} row
 * @param {Map<string, SessionRow>} rows
 * @returns {string | null} Null for a subagent whose parent is not listed.
 */
function placeOf(row, rows) {
  if (row.pinned) return "Pinned";
  const parent = rows.get(idOf({ agentId: row.parentAgentId ?? "", key: row.parentSessionKey ?? "" }));
  if (parent && (row.spawnedBy || !parent.isMain)) return idOf(parent);
  if (row.isBackground) return null;
  return row.kind === "group" ? "Groups" : "Threads";
}

/**
 * What tells a session from the others.
 * @param {SessionRow} row
 * @param {boolean} hasSeveralAgents
 * @param {boolean} hasNamesake
 */
function noteOf(row, hasSeveralAgents, hasNamesake) {
  const parts = [originOf(row)];
  if (hasSeveralAgents && !row.isMain) parts.push(row.agentId);
  if (row.modelOverride) parts.push(row.model);
  if (hasNamesake && !row.isMain) parts.push(dateAndTime(row.createdAt));
  return parts.filter(Boolean).join(" · ");
}

/** @param {SessionRow} row */
export function failureOf(row) {
  if (row.restartRecoveryStatus) return "Recovery exhausted";
  return row.status === "failed" ? row.lastRunError : undefined;
}

/**
 * @param {Map<string, SessionRow>} listed
 * @param {Agent[]} agents
 * @returns {Entry[]}
 */
export function outlineOf(listed, agents) {
  const homes = new Map(agents.slice(0, HOMES_MAX).map(emptyHome).map((home) => [idOf(home), home]));
  const latestFirst = [...listed].sort(([, a], [, b]) => b.updatedAt - a.updatedAt);
  const rows = new Map([...homes, ...latestFirst]);
  const titles = [...rows.values()].map(titleOf);
  return [...rows].flatMap(([id, row]) => {
    const place = homes.has(id) ? "" : placeOf(row, rows);
    if (place === null) return [];
    const title = titleOf(row);
    const hasNamesake = titles.indexOf(title) !== titles.lastIndexOf(title);
    const note = failureOf(row) ?? noteOf(row, agents.length > 1, hasNamesake);
    return [{ id, row, place, note, hasNote: note !== "" }];
  });
}

/**
 * While `isHeld`, each entry keeps its place and its height, and those that arrive wait in the last section.
 * @param {Entry[]} outline
 * @param {boolean} isHeld
 * @returns {Entry[]}
 */
export function useStillOutline(outline, isHeld) {
  const drawn = useRef(/** @type {Map<string, Entry>} */ (new Map()));
  if (!isHeld) drawn.current = new Map(outline.map((entry) => [entry.id, entry]));
  const still = useStillRows(outline, (entry) => entry.id, isHeld);
  return still.slice(0, drawn.current.size + NEW_MAX).map(({ row: entry, gone }) => {
    const { place, hasNote } = drawn.current.get(entry.id) ?? { ...entry, place: "New" };
    return { ...entry, place, hasNote, gone };
  });
}
