// @ts-nocheck
// The agents, and the sessions that the sidebar shows: the pinned, the incognito and the latest.

import { call, definePart, may } from "../core/store.js";
import { complain, toast } from "../ui/toast.js";

const LATEST = 60;
const REDRAW_MS = 100;

export const idOf = (row) => `${row.agentId} ${row.key}`;
export const addressOf = (row) => ({ key: row.key, agentId: row.agentId });
export const patch = (row, changes) => call("sessions.patch", { ...addressOf(row), ...changes });
export const togglePin = (row) => patch(row, { pinned: !row.pinned }).catch(complain);

export async function archive(rows) {
  const results = await Promise.allSettled(rows.map((row) => patch(row, { archived: true })));
  const done = rows.filter((_, index) => results[index].status === "fulfilled");
  const undo = () => Promise.all(done.map((row) => patch(row, { archived: false, pinned: row.pinned }))).catch(complain);
  const failure = results.find((result) => result.reason)?.reason.message ?? "";
  toast(`${done.length === 1 ? "Archived." : `Archived ${done.length}.`} ${failure}`, undo);
}

export const directory = definePart(({ connection, changed }) => {
  const part = { rows: new Map() };
  // A busy gateway changes hundreds of rows a second, so they are drawn in batches.
  let redraw, reload;

  async function load() {
    const lists = [{ limit: LATEST }, { pinned: true, limit: 200 }, ...(may("admin") ? [{ incognito: true }] : [])];
    const pages = await Promise.all(lists.map((params) => connection.call("sessions.list", params)));
    part.rows = new Map(pages.flatMap((page) => page.sessions).map((row) => [idOf(row), row]));
    changed();
  }

  function trim() {
    redraw = null;
    const others = [...part.rows.values()].filter((row) => !row.pinned && !row.incognito && !row.isMain);
    for (const row of others.sort((a, b) => b.updatedAt - a.updatedAt).slice(LATEST)) part.rows.delete(idOf(row));
    changed();
  }

  connection.on("sessions.changed", ({ agentId, sessionKey, session }) => {
    if (!sessionKey) {
      reload ??= setTimeout(() => ((reload = null), load().catch(() => {})), 2000);
      return;
    }
    if (session && !session.archived) part.rows.set(idOf(session), session);
    else part.rows.delete(idOf({ agentId, key: sessionKey }));
    redraw ??= setTimeout(trim, REDRAW_MS);
  });

  const attach = () => Promise.all([connection.call("sessions.subscribe"), load()]).catch(complain);
  connection.on("open", attach);
  attach();
  return part;
});
