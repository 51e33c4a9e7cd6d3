// Each agent's store, against its disk budget.

import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Bar } from "../ui/bar.js";
import { ago, bytes } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { loadPage, PagesLine } from "../ui/pager.js";
import { Cleanup } from "./cleanup.js";

/** @import { Page } from "../ui/pager.js" */
/** @import { Report } from "./cleanup.js" */

/**
 * @typedef {object} StoreState
 * @property {string} agentId
 * @property {number} bytes
 * @property {number | null} maxBytes
 * @property {number} walBytes
 * @property {number} archiveBytes
 * @property {string} gate
 * @property {{ts: number} | null} lastCleanup
 */

const PAGE = 20;
const EVERY_MS = 10_000;

/** @param {{store: StoreState, onApplied: () => Promise<void>}} props */
function Store({ store, onApplied }) {
  const [preview, setPreview] = useState(/** @type {Report | null} */ (null));
  const { agentId, maxBytes, lastCleanup } = store;
  async function look() {
    setPreview(null); // The old one must not be applied meanwhile.
    setPreview(await call("sessions.cleanup", { agent: agentId, dryRun: true, enforce: true }));
  }
  const facts = [
    `WAL ${bytes(store.walBytes)}`,
    `archive files ${bytes(store.archiveBytes)}`,
    `gate ${store.gate}`,
    `last pass ${lastCleanup ? ago(lastCleanup.ts) : "never"}`,
  ];
  return html`<div class="store" role="group" aria-label="Store of ${agentId}">
    <div class="toolbar">
      <b>${agentId}</b>
      ${maxBytes ? html`<${Bar} value=${store.bytes} max=${maxBytes} label="Disk budget" />` : null}
      <span>${bytes(store.bytes)}${maxBytes ? ` of ${bytes(maxBytes)}` : ""}</span>
      <${Action} class="push" act=${look}>Preview cleanup<//>
    </div>
    <small>${facts.join(" · ")}</small>
    ${preview && html`<${Cleanup} agentId=${agentId} preview=${preview} onApplied=${onApplied} />`}
  </div>`;
}

/**
 * @param {number} offset
 * @returns {Promise<Page & {stores: StoreState[]}>}
 */
const loadStores = (offset) => loadPage("storage.status", { limit: PAGE, offset });

export function Stores() {
  const [offset, setOffset] = useState(0);
  const list = useLoad(() => loadStores(offset), [offset], { everyMs: EVERY_MS, keep: true });
  return html`<section class="card">
    <h2>Stores</h2>
    <${LoadStatus} of=${list} />
    ${list.value && html`<${PagesLine} of="stores" page=${list.value} onOffset=${setOffset} />`}
    ${list.value?.stores.map((store) => html`<${Store} key=${store.agentId} store=${store} onApplied=${list.reload} />`)}
  </section>`;
}
