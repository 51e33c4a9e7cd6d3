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

  /** Files are not stored, so a reload would lose them. */
  get hasFiles() {
    return [...this.#drafts.values()].some((draft) => draft.attachments.length);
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
    this.#drafts.set(name, { ...this.get(name), ...changes });
    this.#context.changed();
    sessionStorage.removeItem(this.#storageKey(name));
    // A new thread may yet be made incognito, so its text is stored only when the tab goes out of view.
    if (name !== NEW_THREAD) this.store(name);
  }

  /** @param {string} name */
  store(name) {
    const draft = this.get(name);
    if (draft.incognito || !draft.text) return;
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
