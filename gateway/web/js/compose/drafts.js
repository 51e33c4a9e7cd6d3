// What has been written and not sent, for each thread. The text is also in the tab's storage, for a reload.

import { definePart } from "../core/store.js";

/** @import { Address, Attachment } from "../core/protocol.js" */
/** @import { PartContext } from "../core/store.js" */

/** @typedef {{text: string, attachments: Attachment[], incognito: boolean}} Draft */

/** The name of the draft on New thread. */
export const NEW_THREAD = "new";

/** @param {Address} address */
export const draftName = ({ agentId, sessionKey }) => `${agentId} ${sessionKey}`;

/**
 * Wider than the gateway's test, since an address may spell a key in another case or without its agent.
 * @param {string} sessionKey
 */
export const isIncognito = (sessionKey) => /incognito-/i.test(sessionKey);

/** @param {Draft} draft */
export const isEmpty = (draft) => !draft.text.trim() && !draft.attachments.length;

class Drafts {
  /** @type {Map<string, Draft>} */
  #drafts = new Map();
  #context;

  /** @param {PartContext} context */
  constructor(context) {
    this.#context = context;
  }

  /**
   * @param {string} name
   * @returns {Draft}
   */
  get(name) {
    const known = this.#drafts.get(name);
    if (known) return known;
    return { text: sessionStorage.getItem(this.#storageKey(name)) ?? "", attachments: [], incognito: isIncognito(name) };
  }

  /**
   * @param {string} name
   * @param {Partial<Draft>} changes
   */
  change(name, changes) {
    const draft = { ...this.get(name), ...changes };
    this.#drafts.set(name, draft);
    this.#context.changed();
    sessionStorage.removeItem(this.#storageKey(name));
    // Only writing stores it. Turning Incognito off for a moment must not.
    if (draft.incognito || !draft.text || "incognito" in changes) return;
    try {
      sessionStorage.setItem(this.#storageKey(name), draft.text);
    } catch {
      // The storage is full. The draft is still in memory.
    }
  }

  /**
   * Puts `more` before what the draft has.
   * @param {string} name
   * @param {Draft} more
   */
  prepend(name, more) {
    const draft = this.get(name);
    if (more.incognito) this.change(name, { incognito: true });
    const text = [more.text, draft.text].filter(Boolean).join("\n");
    this.change(name, { text, attachments: [...more.attachments, ...draft.attachments] });
  }

  /** @param {string} name */
  clear(name) {
    this.change(name, { text: "", attachments: [] });
  }

  /** @param {string} name */
  #storageKey(name) {
    return `draft:${this.#context.loginId}:${name}`;
  }
}

export const drafts = definePart((context) => new Drafts(context));
