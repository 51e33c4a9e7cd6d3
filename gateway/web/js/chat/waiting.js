// What is not in the transcript yet: the turn under way, and the messages that wait.

import { useUnsent } from "../compose/unsent.js";
import { call, may } from "../core/store.js";
import { Said } from "../message/said.js";
import { Action } from "../ui/action.js";
import { span } from "../ui/format.js";
import { html, useRef, useState } from "../ui/html.js";
import { useNow } from "../ui/now.js";

/** @import { Unsent } from "../compose/outbox.js" */
/** @import { PendingInput, SessionRow } from "../core/protocol.js" */
/** @import { Conversation } from "./conversation.js" */

/** @type {Record<string, string | undefined>} By the row's `activity`. */
const RETRYING = {
  retrying: "The turn was interrupted. Trying to resume it…",
  "waiting-for-model": "Waiting for the model, which is not available…",
};

/**
 * The row does not say at once that the model has answered, but its text does.
 * @param {Conversation} chat
 */
const retryingOf = (chat) => (chat.stream ? undefined : RETRYING[chat.row?.activity ?? ""]);

/** @param {{chat: Conversation, row: SessionRow}} props */
export function Working({ chat, row }) {
  const now = useNow(1000);
  const retrying = retryingOf(chat);
  if (row.parked) {
    return html`<p class="working"><span class="dot"></span>The turn goes on when its wait ends.
      ${may("approvals") && html` <a href="#/inbox">See what waits</a>`}</p>`;
  }
  if (retrying) return html`<p class="working"><span class="dot"></span>${retrying}</p>`;
  const text = row.startedAt ? `Working for ${span(now - row.startedAt)}` : "Waiting for a turn";
  return html`<p class="working">
    <span class="dot running"></span>${row.runRecovered && "Resumed after an interruption. "}${text}
  </p>`;
}

/** @param {{chat: Conversation, input: PendingInput}} props */
export function Pending({ chat, input }) {
  const isResuming = chat.row?.runRecovered && !chat.stream;
  const isHeld = input.state !== "queued" || isResuming || retryingOf(chat);
  const cancel = () => call("chat.abort", { ...chat.address, runId: input.runId });
  return html`<article class="user waiting">
    <${Said} message=${input.message} />
    <small>
      ${isHeld ? "Held" : "Queued"}${may("write") && html` · <${Action} class="link" act=${cancel}>Cancel<//>`}
    </small>
  </article>`;
}

/**
 * The messages of the outbox. One that the gateway has taken stays until the history has it, or it would blink.
 * @param {Conversation} chat
 */
export function useSending(chat) {
  const unsent = useUnsent(chat.address);
  const [, setVersion] = useState(0);
  const seen = useRef({ unsent, taken: new Set(/** @type {Unsent[]} */ ([])) }).current;
  for (const item of seen.unsent.filter((one) => !one.refusal && !unsent.includes(one))) {
    seen.taken.add(item);
    chat.refresh().then(() => {
      seen.taken.delete(item);
      setVersion((version) => version + 1);
    });
  }
  seen.unsent = unsent;
  return [...seen.taken, ...unsent];
}
