// One thing that a turn waits for, and the ways to end the wait.

import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { ago, span } from "../ui/format.js";
import { html } from "../ui/html.js";
import { useNow } from "../ui/now.js";
import { toast } from "../ui/toast.js";

/** @import { Wait } from "../core/protocol.js" */

/**
 * @typedef {object} WaitProps
 * @property {Wait} wait
 * @property {boolean} gone It has ended, and only keeps its place.
 * @property {() => unknown} reload
 * @property {(wait: Wait) => void} onAnswer
 * @property {boolean} [namesSession]
 */

/** @type {Record<string, string>} */
const WAITS_FOR = {
  approval: "needs approval",
  signal: "waits for a signal",
  sleep: "waits for a set time",
  run: "waits for another session",
  client: "waits for its sender's tools",
};

// These could hide or reorder part of what is approved.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
const spelledOut = (text) => text.replace(UNSEEN, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);

/**
 * @param {Wait} wait
 * @param {unknown} value
 */
export function resolve({ id, runId, agentId }, value) {
  return call("waits.resolve", { id, runId, agentId, value });
}

/** @param {{wait: Wait}} props */
function Times({ wait }) {
  const now = useNow(1000);
  const verb = wait.kind === "sleep" ? "wakes" : "times out";
  const facts = [
    wait.id,
    ago(wait.createdAtMs),
    wait.expiresAtMs && `${verb} in ${span(wait.expiresAtMs - now)}`,
    wait.detached && "the conversation has gone on without it",
  ];
  return html`<small>${facts.filter(Boolean).join(" · ")}</small>`;
}

/** @param {{agentId: string, sessionKey: string}} props */
function Session({ agentId, sessionKey }) {
  const owner = /^agent:([^:]+):/.exec(sessionKey)?.[1] ?? agentId;
  return may("read") ? html`<a href=${chatUrl(owner, sessionKey)}>${sessionKey}</a>` : sessionKey;
}

/** @param {WaitProps} props */
function Decision({ wait, gone, reload }) {
  /**
   * @param {boolean | "always"} value
   * @param {string} done
   */
  async function decide(value, done) {
    try {
      await resolve(wait, value);
      toast(done);
    } finally {
      await reload(); // Someone else may have decided.
    }
  }
  const always = () => decide("always", "Approved, now and from now on.");
  return html`<${Action} class="primary" disabled=${gone} act=${() => decide(true, "Approved.")}>Approve<//>
    ${wait.offersAlways && html`<${Action} disabled=${gone} act=${always}>Always allow<//>`}
    <${Action} disabled=${gone} act=${() => decide(false, "Denied.")}>Deny<//>`;
}

/** @param {WaitProps} props */
function Controls(props) {
  const { wait, gone, onAnswer } = props;
  if (wait.kind !== "approval" && wait.kind !== "signal") return null;
  if (!may("approvals")) return html`<p><small>Someone whose token has the approvals scope can answer this.</small></p>`;
  return html`<div class="toolbar">
    ${wait.kind === "approval"
      ? html`<${Decision} ...${props} />`
      : html`<${Action} class="primary" disabled=${gone} act=${() => onAnswer(wait)}>Answer<//>`}
  </div>`;
}

/** @param {WaitProps} props */
export function WaitCard(props) {
  const { wait, gone, namesSession } = props;
  const request = wait.text ?? wait.arguments;
  return html`<div class="card wait ${wait.kind} ${gone ? "over" : ""}" role="group" aria-label="${wait.tool} ${wait.id}">
    <p class=${gone ? "gone" : ""}>
      <b>${wait.tool || "The turn"}</b> ${WAITS_FOR[wait.kind]}
      ${wait.targetSessionKey && html`, <${Session} agentId=${wait.agentId} sessionKey=${wait.targetSessionKey} />`}
      ${namesSession && html` in <${Session} agentId=${wait.agentId} sessionKey=${wait.sessionKey} />`}
    </p>
    <${Times} wait=${wait} />
    ${request && html`<pre class="verbatim" dir="ltr">${spelledOut(request)}</pre>`}
    <${Controls} ...${props} />
  </div>`;
}
