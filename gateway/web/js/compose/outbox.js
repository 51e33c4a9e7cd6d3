// Messages that the gateway has not acknowledged yet. Each is sent until it is taken or refused for good.

import { GatewayError } from "../core/connection.js";
import { newId } from "../core/ids.js";
import { definePart } from "../core/store.js";

/** @import { Address, Attachment } from "../core/protocol.js" */

/** @typedef {Address & {idempotencyKey: string, message: string, attachments: Attachment[]}} Unsent */

const RETRY_MS = 300;

export const outbox = definePart(({ connection, changed }) => {
  /** @type {Set<Unsent>} */
  const items = new Set();
  let last = Promise.resolve();

  /**
   * @param {string} method
   * @param {object} params
   */
  async function insist(method, params) {
    for (;;) {
      try {
        return await connection.call(method, params);
      } catch (error) {
        if (!(error instanceof GatewayError && error.retryable)) throw error;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  /** @param {Unsent} item */
  function add(item) {
    items.add(item);
    changed();
    last = Promise.allSettled([last]).then(() => insist("chat.send", item));
    return last.finally(() => {
      items.delete(item);
      changed();
    });
  }
  return { items, add, insist };
});

/**
 * @param {Address} address
 * @param {string} message
 * @param {Attachment[]} attachments
 * @param {string} idempotencyKey It becomes the run's id.
 */
export function send(address, message, attachments = [], idempotencyKey = newId()) {
  return outbox.get().add({ ...address, message, attachments, idempotencyKey });
}
