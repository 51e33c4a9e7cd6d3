import { useLoad } from "../ui/load.js";
import { loadPage } from "../ui/pager.js";

/** @import { SessionRow } from "../core/protocol.js" */
/** @import { Page } from "../ui/pager.js" */

/** @typedef {Page & {sessions: SessionRow[]}} SessionPage */

/**
 * A page of `sessions.list` that follows the gateway.
 * @param {object} filter
 * @param {number} limit
 * @param {number} offset
 */
export function useSessionPage(filter, limit, offset) {
  /** @returns {Promise<SessionPage>} */
  const load = () => loadPage("sessions.list", { ...filter, limit, offset });
  return useLoad(load, [JSON.stringify(filter), offset], { events: ["sessions.changed"], keep: true });
}
