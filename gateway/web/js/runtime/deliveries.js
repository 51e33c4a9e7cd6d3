// The replies that have not reached their chats.

import { chatUrl } from "../core/place.js";
import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Dialog } from "../ui/dialog.js";
import { ago, count } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { loadPage, Pages } from "../ui/pager.js";
import { useStill } from "../ui/still.js";
import { toast } from "../ui/toast.js";

/** @import { Page } from "../ui/pager.js" */

/**
 * @typedef {object} Delivery
 * @property {string} id
 * @property {string} agentId
 * @property {string} sessionKey
 * @property {"dead" | "pending"} state
 * @property {string} channel
 * @property {string} to
 * @property {number} since
 * @property {string} error
 */

/** @typedef {{onRetry: (one: Delivery) => Promise<void>, onDismiss: (one: Delivery) => void}} Handlers */

const PAGE = 20;
const EVERY_MS = 3000;

/**
 * @param {number} offset
 * @returns {Promise<Page & {deliveries: Delivery[], deadCount: number}>}
 */
const loadDeliveries = (offset) => loadPage("deliveries.list", { limit: PAGE, offset });

/** @param {Handlers & {one: Delivery, gone: boolean}} props */
function Letter({ one, gone, onRetry, onDismiss }) {
  const isDead = one.state === "dead";
  const facts = [isDead ? "given up" : "being tried", ago(one.since), one.error];
  const isOff = gone || !isDead;
  return html`<li class="letter ${gone ? "gone" : ""}">
    <span>
      <span class="dot ${isDead ? "failed" : "paused"}"></span>
      <a href=${chatUrl(one.agentId, one.sessionKey)}>${one.channel} ${one.to}</a>${" "}
      <small>${facts.filter(Boolean).join(" · ")}</small>
    </span>
    <${Action} disabled=${isOff} act=${() => onRetry(one)}>Retry<//>
    <${Action} disabled=${isOff} act=${() => onDismiss(one)}>Discard<//>
  </li>`;
}

/** @param {Handlers & {deliveries: Delivery[]}} props */
function Letters({ deliveries, ...handlers }) {
  const { rows, props } = useStill(deliveries, (one) => `${one.agentId} ${one.id}`);
  return html`<ul class="letters" ...${props}>
    ${rows.slice(0, PAGE).map(({ key, row, gone }) => html`<${Letter} key=${key} one=${row} gone=${gone} ...${handlers} />`)}
  </ul>`;
}

/** @param {{one: Delivery, onDone: () => Promise<void>, onClose: () => void}} props */
function DiscardDialog({ one, onDone, onClose }) {
  async function discard() {
    await call("deliveries.dismiss", { id: one.id, agentId: one.agentId });
    await onDone();
  }
  return html`<${Dialog} title="Discard this reply?" action="Discard" danger onSubmit=${discard} onClose=${onClose}>
    <p>It will never be sent to ${one.channel} ${one.to}.</p>
  <//>`;
}

export function Deliveries() {
  const [offset, setOffset] = useState(0);
  const [doomed, setDoomed] = useState(/** @type {Delivery | null} */ (null));
  const list = useLoad(() => loadDeliveries(offset), [offset], { everyMs: EVERY_MS, keep: true });
  const page = list.value;

  /** @param {Delivery} [one] Without it, all. */
  async function retry(one) {
    try {
      const { retried } = await call("deliveries.retry", { id: one?.id, agentId: one?.agentId });
      toast(`${count(retried, "dead letter")} will be tried again.`);
    } finally {
      await list.reload();
    }
  }

  return html`<section class="card deliveries">
    <h2>Dead letters and waiting replies</h2>
    <${LoadStatus} of=${list} />
    ${page?.total === 0 && html`<p><small>No reply is left to deliver.</small></p>`}
    ${page && page.total > 0 && html`
      <div class="toolbar">
        <${Action} disabled=${page.deadCount === 0} act=${() => retry()}>Send all again<//>
        <small>${count(page.deadCount, "dead letter")} · ${count(page.total - page.deadCount)} being tried</small>
        <${Pages} page=${page} onOffset=${setOffset} />
      </div>
      <${Letters} key=${page.offset} deliveries=${page.deliveries} onRetry=${retry} onDismiss=${setDoomed} />`}
    ${doomed && html`<${DiscardDialog} one=${doomed} onDone=${list.reload} onClose=${() => setDoomed(null)} />`}
  </section>`;
}
