// What a message is made of.

/** @import { Message, Part } from "../core/protocol.js" */

/**
 * @template {Part["type"]} T
 * @param {Pick<Message, "content">} message
 * @param {T} type
 */
export function partsOf({ content }, type) {
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : content;
  return /** @type {Extract<Part, {type: T}>[]} */ (parts.filter((part) => part.type === type));
}

/** @param {Pick<Message, "content">} message */
export function textOf(message) {
  return partsOf(message, "text").map((part) => part.text).join("");
}

/**
 * What came from a chat is never sent again from here. It would have this login's rights, and its writer no reply.
 * @param {Message} [message]
 */
export const isFromChat = (message) => Boolean(message?.senderLabel || message?.source);

/**
 * Whether the message is of the session's present generation. After a reset or a rewind it is not.
 * @param {Message} message
 * @param {{sessionId: string}} row
 */
export const isCurrent = (message, row) => message.__openclaw.id === `${row.sessionId}:${message.__openclaw.seq}`;
