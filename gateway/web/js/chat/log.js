// All that a conversation shows, in its order.

import { UnsentMessage } from "../compose/unsent.js";
import { ChatWaits } from "../inbox/chat-waits.js";
import { EditDialog } from "../message/branching.js";
import { Markdown } from "../message/markdown.js";
import { Transcript } from "../message/messages.js";
import { Reasoning } from "../message/reasoning.js";
import { Action } from "../ui/action.js";
import { html, useState } from "../ui/html.js";
import { hasEnded } from "./footer.js";
import { retryButtons } from "./retry.js";
import { notesAfter } from "./side-note.js";
import { Pending, useSending, Working } from "./waiting.js";

/** @import { Message } from "../core/protocol.js" */
/** @import { Conversation } from "./conversation.js" */

/**
 * The runs that the gateway has told of.
 * @param {Conversation} chat
 */
function knownRuns({ stretch, pending }) {
  const others = [...stretch.notes.values(), pending].flat();
  return new Set([...stretch.messages.map((one) => one.__openclaw.runId ?? ""), ...others.map((one) => one.runId)]);
}

/** @param {{chat: Conversation}} props */
function Stream({ chat }) {
  chat.streamSignal.use();
  if (!chat.stream) return null;
  return html`<article class="streaming" aria-busy="true"><${Markdown} text=${chat.stream} /></article>`;
}

function Empty() {
  return html`<div class="empty">
    <h2>Say something</h2>
    <p>Once a message is taken, it is answered, whatever happens to the gateway.</p>
  </div>`;
}

/** @param {{chat: Conversation, isFollowing: boolean}} props */
export function Log({ chat, isFollowing }) {
  const { address, stretch, row, hit } = chat;
  const [edited, setEdited] = useState(/** @type {Message | null} */ (null));
  const known = knownRuns(chat);
  const sending = useSending(chat).filter((one) => !known.has(one.idempotencyKey));
  const retries = retryButtons(chat, new Set([...known, ...sending.map((one) => one.idempotencyKey)]));
  /** @param {number} seq */
  const after = (seq) => [retries.get(seq), ...notesAfter(chat, seq)].filter(Boolean);
  const isEmpty = chat.isLoaded && !hasEnded(chat) && !known.size && !sending.length;
  const match = hit && (hit.session ?? stretch.sessionId) === stretch.sessionId ? hit.seq : undefined;

  return html`<div class="column">
    ${chat.hasOlder && html`<${Action} class="more" act=${() => chat.loadMore("older")}>Older messages<//>`}
    ${isEmpty && html`<${Empty} />`}
    <div role="log" aria-live=${isFollowing ? "polite" : "off"}>
      <${Transcript} messages=${stretch.messages} match=${match} after=${after}
        address=${address} row=${row} onEdit=${setEdited} />
    </div>
    ${chat.hasNewer && html`<${Action} class="more" act=${() => chat.loadMore("newer")}>Newer messages<//>`}
    ${chat.isLive &&
    html`<${Reasoning} address=${address} runId=${row?.activeRunIds[0]} isLive />
      <${Stream} chat=${chat} />
      <div aria-live="polite">${notesAfter(chat, stretch.total + 1)}</div>
      ${row && html`<${ChatWaits} address=${address} />`}
      ${row?.hasActiveRun && html`<${Working} chat=${chat} row=${row} />`}
      ${chat.pending.map((input) => html`<${Pending} key=${input.runId} chat=${chat} input=${input} />`)}
      ${sending.map((item) => html`<${UnsentMessage} key=${item.idempotencyKey} item=${item} />`)}`}
    ${edited && html`<${EditDialog} address=${address} row=${row} message=${edited} onClose=${() => setEdited(null)} />`}
  </div>`;
}
