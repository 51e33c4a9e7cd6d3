// The ticked rows. They are kept apart from any list, so that paging, filtering and new activity cannot drop one.

import { on } from "../core/store.js";
import { useEffect, useState } from "../ui/html.js";
import { idOf } from "./actions.js";

/** @import { SessionRow } from "../core/protocol.js" */

/** @typedef {ReturnType<typeof useSelection>} Selection */

export function useSelection() {
  const [chosen, setChosen] = useState(/** @type {Map<string, SessionRow>} */ (new Map()));

  /** @param {{agentId: string, sessionKey: string, session?: SessionRow}} change */
  function follow({ agentId, sessionKey, session }) {
    const id = idOf({ agentId, key: sessionKey });
    setChosen((before) => {
      if (!before.has(id)) return before;
      const after = new Map(before);
      if (session) after.set(id, session);
      else after.delete(id);
      return after;
    });
  }
  useEffect(() => on("sessions.changed", follow), []);

  /**
   * @param {SessionRow[]} rows
   * @param {boolean} isChosen
   */
  function set(rows, isChosen) {
    setChosen((before) => {
      const after = new Map(before);
      for (const row of rows) {
        if (isChosen) after.set(idOf(row), row);
        else after.delete(idOf(row));
      }
      return after;
    });
  }

  /** @param {SessionRow} row */
  const has = (row) => chosen.has(idOf(row));

  return { rows: [...chosen.values()], has, set };
}
