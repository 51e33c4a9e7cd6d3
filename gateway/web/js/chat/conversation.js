// @ts-nocheck
// One open session, kept equal to the gateway's, and the messages that this tab has sent and not seen acknowledged.

import { isOffline } from "../core/connection.js";
import { call, definePart, isOpen, on, Signal } from "../core/store.js";

const PAGE = 60;
const seqOf = (message) => message.__openclaw.seq;

export const textOf = ({ content }) =>
  typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");

export const commands = definePart(() => new Map());

export class Conversation {
  signal = new Signal();
  row = null;
  messages = [];
  pending = [];
  notes = [];
  stream = "";
  loaded = false;
  problem = "";
  #busy = false;
  #again = false;

  // With `at`, a search result's `session` and `seq`, it shows the page around that message.
  constructor(agentId, sessionKey, at) {
    Object.assign(this, { address: { agentId, sessionKey }, at });
  }

  open() {
    const { agentId, sessionKey: key } = this.address;
    const ours = (listener) => (event) => event.agentId === agentId && event.sessionKey === key && listener(event);
    const attach = () => {
      call("sessions.messages.subscribe", { agentId, key }).catch(() => {});
      this.refresh();
    };
    const stops = [
      on("open", attach),
      on("chat", ours((event) => this.#hearRun(event))),
      on("session.message", ours((event) => this.#hearMessage(event))),
      on("sessions.changed", ours(() => this.refresh())),
    ];
    if (isOpen()) attach();
    return () => {
      stops.forEach((stop) => stop());
      call("sessions.messages.unsubscribe", { agentId, key }).catch(() => {});
    };
  }

  get hasOlder() {
    return this.messages.length > 0 && seqOf(this.messages[0]) > 1;
  }

  // One request at a time. Events that come meanwhile ask for one more.
  async refresh() {
    if (this.#busy) return void (this.#again = true);
    this.#busy = true;
    try {
      do {
        this.#again = false;
        await this.#load();
      } while (this.#again);
    } catch (error) {
      if (!isOffline(error)) this.problem = error.message;
    }
    this.#busy = false;
    this.signal.changed();
  }

  async loadOlder() {
    if (!this.hasOlder || this.loadingOlder) return;
    this.loadingOlder = true;
    try {
      const offset = this.total - seqOf(this.messages[0]) + 1;
      const page = await call("chat.history", { ...this.address, sessionId: this.sessionId, limit: PAGE, offset });
      if (page.sessionId === this.sessionId) this.#merge(page.messages);
    } finally {
      this.loadingOlder = false;
      this.signal.changed();
    }
  }

  async #load() {
    const params = { ...this.address, sessionId: this.at?.session, limit: PAGE };
    let page = await call("chat.history", params);
    const offset = this.at ? page.totalMessages - this.at.seq - PAGE / 2 : 0;
    if (offset > 0) page = await call("chat.history", { ...params, offset });
    const [first, last] = [page.messages[0], this.messages.at(-1)];
    if (page.sessionId !== this.sessionId || (first && last && seqOf(first) > seqOf(last) + 1)) this.messages = [];
    if (page.sessionId !== this.sessionId) this.notes = this.notes.slice(-1).map((note) => ({ ...note, after: 0 }));
    this.ended = Boolean(this.address.sessionKey.includes(":incognito-") && !page.sessionInfo);
    Object.assign(this, { sessionId: page.sessionId, total: page.totalMessages, row: page.sessionInfo, loaded: true });
    Object.assign(this, { pending: page.pendingInputs.items, stream: page.inFlightRun?.text ?? "", problem: "" });
    this.#merge(page.messages);
  }

  #merge(messages) {
    const bySeq = new Map([...messages, ...this.messages].map((message) => [seqOf(message), message]));
    this.messages = [...bySeq.values()].sort((a, b) => seqOf(a) - seqOf(b));
  }

  #hearMessage({ message, messageId, session }) {
    if (this.at || messageId !== `${this.sessionId}:${this.total + 1}`) return void this.refresh();
    this.#merge([message]);
    Object.assign(this, { total: this.total + 1, row: session });
    this.pending = this.pending.filter((input) => input.runId !== message.__openclaw.runId);
    if (message.role === "assistant") this.stream = "";
    this.signal.changed();
  }

  // A command's reply and a dropped message are in no transcript, so they are kept here.
  #hearRun({ runId, state, message, errorMessage }) {
    if (state === "delta") {
      this.stream = textOf(message);
    } else {
      const stored = this.messages.some((one) => one.__openclaw.runId === runId && one.role === "user");
      const text = errorMessage ?? (commands.get().has(runId) && message ? textOf(message) : "");
      if (text && !stored) this.notes.push({ id: runId, after: this.total, command: commands.get().get(runId), text });
      commands.get().delete(runId);
    }
    this.signal.changed();
  }
}
