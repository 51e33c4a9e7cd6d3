// The sessions that the sidebar shows: the pinned, the incognito, the latest conversations and their subagents.
// An event carries its whole row, so a change costs no request. Only the gateway knows which row fills a gap, though.

import { isOffline } from "../core/connection.js";
import { definePart, may } from "../core/store.js";
import { idOf } from "../sessions/actions.js";
import { reasonOf } from "../ui/format.js";
import { oneAtATime } from "../ui/load.js";

/** @import { Connection } from "../core/connection.js" */
/** @import { SessionRow } from "../core/protocol.js" */

const LATEST = 60;
const PINNED_MAX = 1000;
const BATCH_MS = 100; // A busy gateway changes hundreds of rows a second.

/** @param {SessionRow} row */
const isKept = (row) => row.pinned || row.incognito;

/** @param {SessionRow} row */
const belongs = (row) => !row.archived && Boolean(isKept(row) || !row.isBackground || row.spawnedBy);

/**
 * Runs `work` soon, once for all the calls until then.
 * @param {() => void} work
 */
function batched(work) {
  let timer = 0;
  return () => {
    timer ||= setTimeout(() => {
      timer = 0;
      work();
    }, BATCH_MS);
  };
}

class Directory {
  /** @type {Map<string, SessionRow>} */
  rows = new Map();
  isLoaded = false;
  hasOlder = false;
  problem = "";
  reload = oneAtATime(() => this.#load());

  /** @type {Map<string, SessionRow> | null} The rows that change during a load, whose answer may be older. */
  #heard = null;
  #reloadSoon = batched(this.reload);
  #drawSoon = batched(() => this.#draw());
  #connection;
  #changed;

  /**
   * @param {Connection} connection
   * @param {() => void} changed
   */
  constructor(connection, changed) {
    this.#connection = connection;
    this.#changed = changed;
    connection.on("sessions.changed", (change) => this.#hear(change));
    connection.on("open", () => this.#attach());
    this.#attach();
  }

  #attach() {
    // This fails only with the connection, and the next one subscribes again.
    this.#connection.call("sessions.subscribe").catch(() => {});
    this.reload();
  }

  async #load() {
    /** @type {object[]} */
    const lists = [
      { background: false, includeSpawned: true, limit: LATEST },
      { pinned: true, limit: PINNED_MAX },
    ];
    if (may("admin")) lists.push({ incognito: true });
    const heard = new Map();
    this.#heard = heard;
    try {
      const pages = await Promise.all(lists.map((params) => this.#connection.call("sessions.list", params)));
      const listed = [...pages.flatMap((page) => page.sessions), ...pages[0].spawned];
      this.rows = new Map([...listed, ...heard.values()].map((row) => [idOf(row), row]));
      this.hasOlder = pages[0].hasMore;
      this.isLoaded = true;
      this.problem = "";
    } catch (error) {
      if (!isOffline(error)) this.problem = reasonOf(error);
    }
    this.#heard = null;
    this.#draw();
  }

  /** @param {{agentId: string, sessionKey?: string, session?: SessionRow}} change One with no key is a cleanup. */
  #hear({ agentId, sessionKey, session }) {
    const id = idOf({ agentId, key: sessionKey ?? "" });
    if (session && belongs(session)) {
      this.rows.set(id, session);
      this.#heard?.set(id, session);
      this.#drawSoon();
      return;
    }
    const isHidden = session && !session.archived && !this.rows.has(id);
    if (isHidden) return;
    // The row goes when its successor comes, so that a bulk archive never leaves the list empty.
    this.#heard?.delete(id);
    if (!sessionKey || this.rows.has(id) || this.#heard) this.#reloadSoon();
  }

  #draw() {
    const loose = [...this.rows.values()].filter((row) => !isKept(row));
    loose.sort((a, b) => b.updatedAt - a.updatedAt);
    const oldConversations = loose.filter((row) => !row.isBackground).slice(LATEST);
    const oldSubagents = loose.filter((row) => row.isBackground).slice(LATEST);
    for (const row of [...oldConversations, ...oldSubagents]) this.rows.delete(idOf(row));
    this.hasOlder ||= oldConversations.length > 0;
    this.#changed();
  }
}

export const directory = definePart(({ connection, changed }) => new Directory(connection, changed));
