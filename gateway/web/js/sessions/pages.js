import { call } from "../core/store.js";
import { useLoad } from "../ui/load.js";
import { offsetWithin } from "../ui/pager.js";

/** @import { SessionRow } from "../core/protocol.js" */

/** @typedef {{sessions: SessionRow[], totalCount: number, offset: number}} Page */

/**
 * A page of `sessions.list` that follows the gateway. Its `offset` is lower than asked for if the list has shrunk.
 * @param {object} filter
 * @param {number} limit
 * @param {number} offset
 */
export function useSessionPage(filter, limit, offset) {
  /**
   * @param {number} at
   * @returns {Promise<Page>}
   */
  async function load(at) {
    const page = await call("sessions.list", { ...filter, limit, offset: at });
    const within = offsetWithin(at, page.totalCount, limit);
    return within < at ? load(within) : { ...page, offset: at };
  }
  return useLoad(() => load(offset), [JSON.stringify(filter), offset], { events: ["sessions.changed"], keep: true });
}
