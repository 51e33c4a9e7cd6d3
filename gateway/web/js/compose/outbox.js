// Messages that the gateway has not acknowledged. Each is sent, under one idempotency key, until it is taken or
// refused for good. A refused one stays, with the reason, until its author acts on it.

import { GatewayError, isOffline } from "../core/connection.js";
import { newId } from "../core/ids.js";
import { definePart } from "../core/store.js";
import { removeUnsent, storedUnsent, storeUnsent } from "../core/unsent-storage.js";
import { reasonOf } from "../ui/format.js";
import { toast } from "../ui/toast.js";
import { isIncognito } from "./drafts.js";

/** @import { Address, Attachment } from "../core/protocol.js" */
/** @import { PartContext } from "../core/store.js" */

/**
 * A thread to create. `id` is the idempotency key of that request.
 * @typedef {{id: string, model: string | null, incognito: boolean}} NewThread
 */

/**
 * @typedef {object} Unsent
 * @property {string} idempotencyKey
 * @property {string} loginId
 * @property {number} order
 * @property {string} agentId
 * @property {string} sessionKey Empty until `thread` has been created.
 * @property {NewThread} [thread]
 * @property {string} [replaces] The id of an edited message, until the thread has been rewound to it.
 * @property {string} message
 * @property {Attachment[]} attachments
 * @property {string} [delay] Why the gateway cannot take it yet.
 * @property {string} [refusal] Why the gateway will not take it.
 */

const RETRY_MS = 1000;

/** @param {Unsent} item */
const destinationOf = (item) => JSON.stringify([item.agentId, item.sessionKey || item.thread?.id]);

class Outbox {
  /** @type {Unsent[]} */
  items = [];
  /** @type {Map<string, Address>} The sessions that new threads have become, by their ids. */
  created = new Map();

  /** @type {WeakSet<Unsent>} */
  #stored = new WeakSet();
  /** @type {WeakSet<Unsent>} In flight, or waiting to be tried again. */
  #busy = new WeakSet();
  #isRestored = false;
  #context;

  /** @param {PartContext} context */
  constructor(context) {
    this.#context = context;
    context.connection.on("open", () => this.#advance());
    this.#restore();
  }

  /** Whether closing the page would lose a message. */
  get hasUnstored() {
    return this.items.some((item) => !item.refusal && !this.#stored.has(item));
  }

  /** @param {Omit<Unsent, "loginId" | "order">} fields */
  add(fields) {
    if (this.items.some((item) => item.idempotencyKey === fields.idempotencyKey)) return;
    const order = Math.max(Date.now(), (this.items.at(-1)?.order ?? 0) + 1);
    const item = { ...fields, loginId: this.#context.loginId, order };
    this.items.push(item);
    this.#store(item);
    this.#advance();
  }

  /** @param {Unsent} item */
  retry(item) {
    item.refusal = undefined;
    this.#store(item);
    this.#advance();
  }

  /** @param {Unsent} item */
  remove(item) {
    this.items = this.items.filter((other) => other !== item);
    removeUnsent(item);
    this.#advance();
  }

  /** Another tab of this login may be sending the same messages. Their keys make that harmless. */
  async #restore() {
    const known = () => new Set(this.items.map((item) => item.idempotencyKey));
    const stored = /** @type {Unsent[]} */ (await storedUnsent());
    const own = stored.filter((item) => item.loginId === this.#context.loginId && !known().has(item.idempotencyKey));
    own.forEach((item) => this.#stored.add(item));
    this.items = [...own.sort((a, b) => a.order - b.order), ...this.items];
    this.#isRestored = true;
    this.#advance();
  }

  /** @param {Unsent} item */
  async #store(item) {
    if (item.thread?.incognito || isIncognito(item.sessionKey)) return;
    if (await storeUnsent(item)) this.#stored.add(item);
  }

  /** Sends the first message of each session. Side by side, a later one could be taken first. */
  #advance() {
    this.#context.changed();
    if (!this.#isRestored || !this.#context.connection.isOpen) return;
    const seen = new Set();
    for (const item of this.items) {
      if (item.refusal || seen.has(destinationOf(item))) continue;
      seen.add(destinationOf(item));
      if (!this.#busy.has(item)) this.#deliver(item);
    }
  }

  /** @param {Unsent} item */
  async #deliver(item) {
    this.#busy.add(item);
    try {
      if (!item.sessionKey && item.thread) await this.#create(item.agentId, item.thread);
      if (item.replaces) await this.#rewind(item, item.replaces);
      const { agentId, sessionKey, message, attachments, idempotencyKey } = item;
      if (message.startsWith("/")) await this.#createIfMissing(agentId, sessionKey);
      await this.#context.connection.call("chat.send", { agentId, sessionKey, message, attachments, idempotencyKey });
      this.remove(item);
    } catch (error) {
      if (!isOffline(error)) await this.#hearRefusal(item, error);
      this.#busy.delete(item);
      this.#advance();
    }
  }

  /**
   * @param {string} agentId
   * @param {NewThread} thread
   */
  async #create(agentId, { id, model, incognito }) {
    const params = { agentId, model, incognito, idempotencyKey: id };
    const { key } = await this.#context.connection.call("sessions.create", params);
    this.created.set(id, { agentId, sessionKey: key });
    for (const item of this.items.filter((one) => one.thread?.id === id)) {
      item.sessionKey = key;
      this.#store(item);
    }
    this.#context.changed();
  }

  /**
   * @param {Unsent} item
   * @param {string} entryId
   */
  async #rewind(item, entryId) {
    const { agentId, sessionKey } = item;
    const { connection } = this.#context;
    try {
      await connection.call("sessions.rewind", { agentId, sessionKey, entryId });
    } catch (error) {
      // A try whose answer was lost may have cut the message already. Then only the sending is left.
      const { session } = await connection.call("sessions.describe", { agentId, key: sessionKey });
      if (!session || entryId.startsWith(`${session.sessionId}:`)) throw error;
    }
    item.replaces = undefined;
    this.#store(item);
  }

  /**
   * A chat command creates no session, and its result is kept only in one that exists.
   * @param {string} agentId
   * @param {string} key
   */
  async #createIfMissing(agentId, key) {
    if (isIncognito(key)) return;
    const { session } = await this.#context.connection.call("sessions.describe", { agentId, key });
    if (!session) await this.#context.connection.call("sessions.create", { agentId, key });
  }

  /**
   * @param {Unsent} item
   * @param {unknown} error
   */
  async #hearRefusal(item, error) {
    if (error instanceof GatewayError && error.retryable) {
      item.delay = error.message;
      this.#context.changed();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    } else {
      item.delay = undefined;
      item.refusal = reasonOf(error);
      this.#store(item);
      toast("The gateway refused a message. It is kept where you wrote it.");
    }
  }
}

export const outbox = definePart((context) => new Outbox(context));

/**
 * @param {Address} address
 * @param {string} message
 * @param {Attachment[]} attachments
 * @param {string} idempotencyKey It becomes the run's id.
 */
export function send({ agentId, sessionKey }, message, attachments = [], idempotencyKey = newId()) {
  outbox.get().add({ agentId, sessionKey, message, attachments, idempotencyKey });
}

/**
 * Sends a message in the place of a stored one. The cut waits in the outbox with it, so nothing can come between them
 * and lose the text.
 * @param {Address} address
 * @param {string} replaces The stored message's id.
 * @param {string} message
 * @param {Attachment[]} attachments
 */
export function sendInstead({ agentId, sessionKey }, replaces, message, attachments) {
  outbox.get().add({ agentId, sessionKey, replaces, message, attachments, idempotencyKey: newId() });
}

/**
 * A thread is created with its first message, so that none is left empty.
 * @param {string} agentId
 * @param {NewThread} thread
 * @param {string} message
 * @param {Attachment[]} attachments
 */
export function sendToNewThread(agentId, thread, message, attachments) {
  outbox.get().add({ agentId, sessionKey: "", thread, message, attachments, idempotencyKey: newId() });
}
