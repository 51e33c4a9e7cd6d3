// One open session, kept equal to the gateway's. Only the streaming text is taken from events. Any other event
// just says that it is time to ask again, so that a page which stayed open shows what a reloaded one does.

import { GatewayError, isOffline } from "../core/connection.js";
import { call, isOpen, on, Signal } from "../core/store.js";
import { reasonOf } from "../ui/format.js";
import { oneAtATime } from "../ui/load.js";
import { seqOf, Stretch } from "./stretch.js";

/** @import { Address, PendingInput, SessionRow } from "../core/protocol.js" */
/** @import { Page } from "./stretch.js" */

/** @typedef {{session?: string, seq: number}} Hit A search result: its generation, and its entry. */

const PAGE = 60;
const NEWEST = 4; // Enough for what one change adds. A whole page would send its pictures again at each event.
const CATCH_UP_MAX = 300; // A page that has missed more entries than this starts again from the end.
const RETRY_MS = 1000;

export class Conversation {
  signal = new Signal();
  /** Tells of a `stream` that has only grown. Drawing a long transcript again at each delta would stall the page. */
  streamSignal = new Signal();
  stretch = new Stretch();
  /** @type {SessionRow | undefined} */
  row;
  /** @type {PendingInput[]} */
  pending = [];
  stream = "";
  isLoaded = false;
  problem = "";

  #wanted = { older: false, newer: false };
  #isWatched = false;
  #retryTimer = 0;

  /**
   * @param {Address} address
   * @param {Hit | null} hit
   */
  constructor(address, hit) {
    this.address = address;
    this.hit = hit;
    /** Whether the stretch reaches the session's present end, and grows with it. */
    this.isLive = !hit;
  }

  get hasOlder() {
    return this.stretch.first > 1;
  }

  get hasNewer() {
    return this.stretch.last < this.stretch.total;
  }

  /** @returns {() => void} Closes it. */
  open() {
    const { agentId, sessionKey: key } = this.address;
    /** @param {{agentId: string, sessionKey?: string, state?: string, message?: any}} event */
    const hear = (event) => {
      const isOurs = event.agentId === agentId && (event.sessionKey ?? key) === key; // A cleanup names no session.
      if (!isOurs) return;
      if (event.state === "delta") this.#showStream(event.message.content[0].text);
      else this.refresh();
    };
    // What happens before the subscription is in the history, and what happens after it has an event.
    const attach = () => call("sessions.messages.subscribe", { agentId, key }).then(this.refresh, this.refresh);
    const stops = [on("open", attach), on("chat", hear), on("session.message", hear), on("sessions.changed", hear)];
    this.#isWatched = true;
    if (isOpen()) attach();
    return () => {
      this.#isWatched = false;
      clearTimeout(this.#retryTimer);
      stops.forEach((stop) => stop());
      call("sessions.messages.unsubscribe", { agentId, key }).catch(() => {});
    };
  }

  /** All loading goes through here, so that no two answers can cross. */
  refresh = oneAtATime(async () => {
    if (!this.#isWatched) return;
    try {
      await this.#load();
      this.isLoaded = true;
      this.problem = "";
    } catch (error) {
      this.#hearFailure(error);
    }
    this.signal.changed();
  });

  /** @param {"older" | "newer"} side */
  loadMore(side) {
    this.#wanted[side] = true;
    return this.refresh();
  }

  /** @param {string} text */
  #showStream(text) {
    const signal = this.stream && text ? this.streamSignal : this.signal;
    this.stream = text;
    signal.changed();
  }

  /** @param {unknown} error */
  #hearFailure(error) {
    if (isOffline(error)) return;
    this.problem = reasonOf(error);
    clearTimeout(this.#retryTimer);
    if (error instanceof GatewayError && error.retryable) this.#retryTimer = setTimeout(this.refresh, RETRY_MS);
  }

  /** A wish is cleared once it is met, so that the scroll events which come meanwhile do not each add a page. */
  async #load() {
    const { older, newer } = this.#wanted;
    if (older && this.hasOlder) {
      const { sessionId, first } = this.stretch;
      this.stretch.add(await this.#page({ sessionId, beforeSeq: first }));
    }
    if (!this.isLive && this.hit) await this.#loadPast(this.hit, newer);
    if (this.isLive) await this.#loadPresent();
    if (older) this.#wanted.older = false;
    if (newer) this.#wanted.newer = false;
  }

  /**
   * @param {Hit} hit
   * @param {boolean} wantsNewer
   */
  async #loadPast(hit, wantsNewer) {
    const sessionId = this.stretch.sessionId ?? hit.session;
    let page;
    if (!this.isLoaded) {
      page = await this.#page({ sessionId, beforeSeq: hit.seq + PAGE / 2 });
      this.stretch = new Stretch(page.sessionId);
      this.#add([...(await this.#between(hit.seq - 1, page)), page]);
    } else if (wantsNewer) {
      page = await this.#page({ sessionId, beforeSeq: this.stretch.last + PAGE + 1 });
      this.#add([...(await this.#between(this.stretch.last, page)), page]);
    } else {
      page = await this.#page({ sessionId, beforeSeq: 1 });
      this.stretch.total = page.totalMessages;
    }
    this.row = page.sessionInfo;
    this.isLive = !this.hasNewer && page.sessionId === this.row?.sessionId;
  }

  async #loadPresent() {
    const isFresh = !this.stretch.messages.length;
    let page = await this.#page({ limit: isFresh ? PAGE : NEWEST });
    const goesOn = page.sessionId === this.stretch.sessionId && page.totalMessages - this.stretch.last <= CATCH_UP_MAX;
    if (!goesOn && !isFresh) page = await this.#page({});
    const missed = goesOn ? await this.#between(this.stretch.last, page) : [];
    const pending = await this.#allPending(page);

    if (!goesOn) this.stretch = new Stretch(page.sessionId);
    this.#add([...missed, page]);
    this.row = page.sessionInfo;
    this.pending = pending;
    this.stream = page.inFlightRun?.text ?? "";
  }

  /** @param {Page[]} pages */
  #add(pages) {
    for (const page of pages) this.stretch.add(page);
  }

  /**
   * The pages from the entry `seq` up to `page`. There may be several, since the gateway cuts a page at its size.
   * They include that entry, whose side notes may be new.
   * @param {number} seq
   * @param {Page} page
   */
  async #between(seq, page) {
    /** @type {Page[]} */
    const pages = [];
    for (let [first] = page.messages; first && seqOf(first) > Math.max(seq, 1); [first] = pages[0].messages) {
      const beforeSeq = seqOf(first);
      pages.unshift(await this.#page({ sessionId: page.sessionId, beforeSeq, limit: beforeSeq - seq }));
    }
    return pages;
  }

  /** @param {Page} page */
  async #allPending(page) {
    let { items, nextBefore } = page.pendingInputs;
    while (nextBefore) {
      const { pendingInputs: earlier } = await this.#page({ beforeSeq: 1, pendingBefore: nextBefore });
      items = [...earlier.items, ...items];
      nextBefore = earlier.nextBefore;
    }
    return items;
  }

  /**
   * @param {{sessionId?: string, beforeSeq?: number, limit?: number, pendingBefore?: number}} params
   * @returns {Promise<Page>}
   */
  #page(params) {
    return call("chat.history", { ...this.address, limit: PAGE, sideNotes: true, ...params });
  }
}
