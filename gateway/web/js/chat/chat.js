// The chat screen.

import { chatUrl, currentPlace } from "../core/place.js";
import { call, may } from "../core/store.js";
import { html, useEffect, useLayoutEffect, useMemo } from "../ui/html.js";
import { Conversation } from "./conversation.js";
import { Footer } from "./footer.js";
import { Heading } from "./heading.js";
import { Log } from "./log.js";
import { useScrolling } from "./scrolling.js";

/** @import { Place } from "../core/place.js" */
/** @import { Address } from "../core/protocol.js" */
/** @import { Hit } from "./conversation.js" */

/**
 * A reply is read once its tab is in front, and shows the end of the conversation.
 * @param {Conversation} chat
 */
function useMarkingRead({ row, isLive }) {
  useEffect(() => {
    function markRead() {
      if (!row?.unread || !isLive || !may("write") || document.hidden) return;
      // If this fails, the session is still unread at the next change, and it is tried again.
      call("sessions.patch", { agentId: row.agentId, key: row.key, unread: false }).catch(() => {});
    }
    markRead();
    document.addEventListener("visibilitychange", markRead);
    return () => document.removeEventListener("visibilitychange", markRead);
  }, [row, isLive]);
}

/**
 * An address may spell a key without its agent, or in capitals. Events name it only as the gateway does.
 * @param {Conversation} chat
 */
function useTrueAddress({ address, row }) {
  const isTrue = !row || (row.agentId === address.agentId && row.key === address.sessionKey);
  useEffect(() => {
    if (!isTrue) location.replace(chatUrl(row.agentId, row.key, Object.fromEntries(currentPlace().query)));
  }, [isTrue]);
}

/** @param {{address: Address, hit: Hit | null}} props */
function Chat({ address, hit }) {
  const chat = useMemo(() => new Conversation(address, hit), []);
  chat.signal.use();
  useLayoutEffect(() => chat.open(), []);
  useMarkingRead(chat);
  useTrueAddress(chat);
  const scrolling = useScrolling(chat);
  return html`<${Heading} address=${address} row=${chat.row} />
    <div class="scroll conversation" role="region" tabindex="0" aria-label="Conversation"
      ref=${scrolling.pane} onScroll=${scrolling.onScroll}>
      <${Log} chat=${chat} isFollowing=${scrolling.isFollowing} />
    </div>
    <${Footer} chat=${chat} onSent=${scrolling.follow} />`;
}

/** @param {{address: Address, place: Place}} props */
export function ChatScreen({ address, place: { query } }) {
  const seq = Number(query.get("seq"));
  const hit = Number.isSafeInteger(seq) && seq > 0 ? { session: query.get("session") || undefined, seq } : null;
  return html`<${Chat} key=${JSON.stringify(hit)} address=${address} hit=${hit} />`;
}
