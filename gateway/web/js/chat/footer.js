// The bottom of the chat: the composer, and whatever stands in its way.

import { Composer } from "../compose/composer.js";
import { draftName, drafts, isEmpty, NEW_THREAD } from "../compose/drafts.js";
import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { html } from "../ui/html.js";

/** @import { Conversation } from "./conversation.js" */

/** @param {{text: string, children?: unknown}} props */
function Banner({ text, children }) {
  return html`<div class="banner" role="status"><span>${text}</span>${children}</div>`;
}

/** @param {Conversation} chat */
export const hasEnded = (chat) => chat.isLoaded && !chat.row && chat.address.sessionKey.includes(":incognito-");

/**
 * An ended thread has no composer, so its draft goes along to the next one.
 * @param {{chat: Conversation}} props
 */
function EndBanner({ chat }) {
  const all = drafts.use();
  const name = draftName(chat.address);
  const draft = all.get(name);
  function carryOver() {
    if (isEmpty(draft)) return;
    all.prepend(NEW_THREAD, draft);
    all.clear(name);
  }
  const text = `This incognito thread has ended.${isEmpty(draft) ? "" : " Your draft goes with you to a new one."}`;
  return html`<${Banner} text=${text}><a href="#/new" onClick=${carryOver}>New thread</a><//>`;
}

/** @param {{chat: Conversation}} props */
function HitBanner({ chat: { address, row, stretch } }) {
  const isEarlier = row && stretch.sessionId !== row.sessionId;
  const text = `You are looking at a search result${isEarlier ? ", in an earlier conversation" : ""}.`;
  return html`<${Banner} text=${text}><a href=${chatUrl(address.agentId, address.sessionKey)}>Go to the latest</a><//>`;
}

/** @param {{chat: Conversation, onSent: () => void}} props */
function Writing({ chat, onSent }) {
  const { row, address } = chat;
  const session = { agentId: address.agentId, key: address.sessionKey };
  if (row?.archived) {
    const restore = () => call("sessions.patch", { ...session, archived: false });
    return html`<${Banner} text="This session is archived.">
      ${may("write") && html`<${Action} class="primary" act=${restore}>Restore<//>`}
    <//>`;
  }
  const recover = () => call("sessions.recover", session);
  const stop = () => call("chat.abort", address);
  return html`${row?.restartRecoveryStatus &&
    html`<${Banner} text="The last turn could not be resumed. New messages are held.">
      ${may("write") && html`<${Action} class="primary" act=${recover}>Resume in new session<//>`}
    <//>`}
    <${Composer} address=${address} onSent=${onSent} onStop=${row?.hasActiveRun && stop} />`;
}

/** @param {{chat: Conversation, onSent: () => void}} props */
export function Footer({ chat, onSent }) {
  if (hasEnded(chat)) return html`<footer class="column"><${EndBanner} chat=${chat} /></footer>`;
  return html`<footer class="column">
    ${chat.problem && html`<${Banner} text=${chat.problem}><${Action} act=${chat.refresh}>Try again<//><//>`}
    ${chat.hit && html`<${HitBanner} chat=${chat} />`}
    ${chat.isLive && html`<${Writing} chat=${chat} onSent=${onSent} />`}
  </footer>`;
}
