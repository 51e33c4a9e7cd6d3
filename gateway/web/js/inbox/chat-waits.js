// What one session waits for, shown in its chat.

import { call } from "../core/store.js";
import { count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { WaitList } from "./wait-list.js";

/** @import { Address, Wait } from "../core/protocol.js" */

// A token that may not approve gets no event of a wait, only those of its turn.
const EVENTS = ["wait.opened", "wait.closed", "agent", "sessions.changed"];

/** @param {{address: Address}} props */
export function ChatWaits({ address: { agentId, sessionKey } }) {
  /** @param {Address & {stream?: string}} event */
  const when = (event) => event.agentId === agentId && event.sessionKey === sessionKey && event.stream !== "thinking";
  /** @returns {Promise<{waits: Wait[], total: number}>} */
  const load = () => call("sessions.waits", { agentId, key: sessionKey });
  const found = useLoad(load, [agentId, sessionKey], { events: EVENTS, when });
  const { waits = [], total = 0 } = found.value ?? {};
  return html`<div aria-live="polite">
    <${WaitList} waits=${waits} reload=${found.reload} />
    ${total > waits.length && html`<p class="notice">${count(total - waits.length)} more will follow these.</p>`}
    ${found.problem && html`<${LoadStatus} of=${found} />`}
  </div>`;
}
