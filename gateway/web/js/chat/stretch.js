// The part of one generation's transcript that has been loaded. It has no gaps.

/** @import { Message, PendingInput, SessionRow } from "../core/protocol.js" */

/**
 * @typedef {object} SideNote
 * @property {"message" | "command" | "stop"} kind
 * @property {string} runId
 * @property {number} afterSeq
 * @property {number} timestamp
 * @property {"answered" | "failed" | "cancelled" | "dropped"} outcome
 * @property {string} result
 * @property {Message} message A stop has none.
 * @property {boolean} [abridged]
 */

/**
 * An answer of `chat.history`.
 * @typedef {object} Page
 * @property {string} [sessionId]
 * @property {Message[]} messages
 * @property {SideNote[]} sideNotes
 * @property {number} totalMessages
 * @property {{items: PendingInput[], nextBefore?: number}} pendingInputs
 * @property {SessionRow} [sessionInfo]
 * @property {{runId: string, text: string}} [inFlightRun]
 */

/** @param {Message} message */
export const seqOf = (message) => message.__openclaw.seq;

export class Stretch {
  /** @type {Message[]} */
  messages = [];
  /** @type {Map<number, SideNote[]>} By the seq that they follow. */
  notes = new Map();
  /** The length of the whole transcript. */
  total = 0;

  /** @param {string} [sessionId] */
  constructor(sessionId) {
    this.sessionId = sessionId;
  }

  get first() {
    return this.messages[0]?.__openclaw.seq ?? 1;
  }

  get last() {
    return this.messages.at(-1)?.__openclaw.seq ?? 0;
  }

  /**
   * Adds a page that touches or overlaps what is here. An entry never changes, so one that is here is kept.
   * @param {Page} page
   */
  add(page) {
    const bySeq = new Map([...page.messages, ...this.messages].map((message) => [seqOf(message), message]));
    this.messages = [...bySeq.values()].sort((a, b) => seqOf(a) - seqOf(b));
    this.total = page.totalMessages;
    for (const seq of new Set(page.sideNotes.map((note) => note.afterSeq))) {
      const following = page.sideNotes.filter((note) => note.afterSeq === seq);
      this.notes.set(seq, following);
    }
  }
}
