// The messages of one session that are still in the outbox.

import { Said } from "../message/messages.js";
import { html } from "../ui/html.js";
import { outbox } from "./outbox.js";

/** @import { Address } from "../core/protocol.js" */

/** @param {Address} address */
export function useUnsent({ agentId, sessionKey }) {
  return [...outbox.use().items].filter((one) => one.agentId === agentId && one.sessionKey === sessionKey);
}

/** @param {{item: import("./outbox.js").Unsent}} props */
export function UnsentMessage({ item }) {
  return html`<article class="user waiting">
    <${Said} message=${{ content: item.message }} /><small>Sending…</small>
  </article>`;
}
