// Retrying a failed turn. Its messages are sent again as new ones, so the model still knows what its tools have done.

import { send } from "../compose/outbox.js";
import { may } from "../core/store.js";
import { enclosuresOf } from "../message/files.js";
import { isFromChat, textOf } from "../message/parts.js";
import { Action } from "../ui/action.js";
import { html } from "../ui/html.js";
import { seqOf } from "./stretch.js";

/** @import { Address, Message } from "../core/protocol.js" */
/** @import { Conversation } from "./conversation.js" */

// A retry's idempotency key names the failure, so a second tab cannot repeat it, and a reload knows that it was made.
const RETRY_KEY = /^retry:.+:(\d+):\d+$/;

/**
 * @param {Conversation} chat
 * @param {Message} [message]
 */
export function maySend(chat, message) {
  return may("write") && chat.isLive && !chat.row?.archived && !isFromChat(message);
}

/**
 * @param {Address} address
 * @param {Message} message
 * @param {string} [idempotencyKey]
 */
export async function sendAgain(address, message, idempotencyKey) {
  const attachments = await Promise.all(enclosuresOf(address, message).map((one) => one.load()));
  send(address, textOf(message), attachments, idempotencyKey);
}

/**
 * The message that began the turn, if it is loaded. That of a job or a report has another role.
 * @param {Conversation} chat
 * @param {Message} failure
 */
function leadOf(chat, failure) {
  const { runId } = failure.__openclaw;
  return chat.stretch.messages.find((message) => message.role === "user" && message.__openclaw.runId === runId);
}

/**
 * Whether the turn may have begun before the loaded entries.
 * @param {Conversation} chat
 * @param {Message} failure
 */
function beginsEarlier(chat, failure) {
  const earlier = chat.stretch.messages.filter((message) => seqOf(message) < seqOf(failure));
  const isOwn = (/** @type {Message} */ message) => message.__openclaw.runId === failure.__openclaw.runId;
  return chat.hasOlder && earlier.every((message) => message.role === "user" || isOwn(message));
}

/**
 * @param {Conversation} chat
 * @param {Message} failure
 */
async function retry(chat, failure) {
  while (!leadOf(chat, failure) && beginsEarlier(chat, failure)) {
    const { first } = chat.stretch;
    await chat.loadMore("older");
    if (chat.stretch.first === first) throw new Error("The turn's message could not be loaded. Try again.");
  }
  const lead = leadOf(chat, failure);
  if (!lead || isFromChat(lead)) throw new Error("This turn was not begun from here, so it cannot be sent again.");
  const turn = chat.stretch.messages.filter((one) => seqOf(one) >= seqOf(lead) && seqOf(one) < seqOf(failure));
  for (const message of turn.filter((one) => one.role === "user" && maySend(chat, one))) {
    await sendAgain(chat.address, message, `retry:${failure.__openclaw.id}:${seqOf(message)}`);
  }
}

/**
 * The Retry buttons, by the seq of the failure that each follows.
 * @param {Conversation} chat
 * @param {Set<string>} runIds All that the chat shows.
 */
export function retryButtons(chat, runIds) {
  const retried = new Set([...runIds].map((runId) => Number(RETRY_KEY.exec(runId)?.[1])));
  /** @type {Map<number, unknown>} */
  const buttons = new Map();
  for (const failure of chat.stretch.messages.filter((one) => one.stopReason === "error")) {
    const lead = leadOf(chat, failure);
    if (retried.has(seqOf(failure)) || !maySend(chat, lead) || !(lead || beginsEarlier(chat, failure))) continue;
    const button = html`<${Action} act=${() => retry(chat, failure)}>Retry<//>`;
    buttons.set(seqOf(failure), html`<p key=${`retry ${seqOf(failure)}`} class="retry">${button}</p>`);
  }
  return buttons;
}
