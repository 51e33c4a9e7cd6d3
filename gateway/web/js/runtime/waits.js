// The oldest open waits.

import { chatUrl } from "../core/place.js";
import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { ago, count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { useStill } from "../ui/still.js";
import { toast } from "../ui/toast.js";

/** @import { Wait } from "../core/protocol.js" */

const LISTED = 10;
const EVERY_MS = 2000;

/** Approvals are fetched apart, so that many older sleeps cannot push them off the page. */
async function loadWaits() {
  /** @type {{waits: Wait[], nextOffset: number | null}[]} */
  const [approvals, all] = await Promise.all([
    call("waits.list", { kind: "approval", limit: LISTED }),
    call("waits.list", { limit: LISTED }),
  ]);
  const others = all.waits.filter((wait) => wait.kind !== "approval");
  return { waits: [...approvals.waits, ...others], hasMore: all.nextOffset !== null };
}

/** @param {{wait: Wait, gone: boolean, onDone: () => Promise<void>}} props */
function OpenWait({ wait, gone, onDone }) {
  const { id, runId, agentId, sessionKey } = wait;
  /** @param {boolean} value */
  async function decide(value) {
    await call("waits.resolve", { id, runId, agentId, value });
    toast(value ? "Approved." : "Denied.");
    await onDone();
  }
  return html`<div role="group" aria-label=${id} class=${gone ? "gone" : ""}>
    <div class="toolbar">
      <span>
        <b>${wait.tool}</b> in <a href=${chatUrl(agentId, sessionKey)}>${sessionKey}</a>${" "}
        <small>${wait.kind} · ${ago(wait.createdAtMs)}</small>
      </span>
      ${wait.kind === "approval" && html`
        <${Action} class="push primary" disabled=${gone} act=${() => decide(true)}>Approve<//>
        <${Action} disabled=${gone} act=${() => decide(false)}>Deny<//>`}
    </div>
    ${wait.arguments && html`<pre tabindex="0">${wait.text ?? wait.arguments}</pre>`}
  </div>`;
}

/** @param {{parked: number}} props */
export function Waits({ parked }) {
  const list = useLoad(loadWaits, [], { everyMs: EVERY_MS });
  const { rows, props } = useStill(list.value?.waits ?? [], (wait) => `${wait.agentId} ${wait.runId} ${wait.id}`);
  const isEmpty = list.value?.waits.length === 0 && parked === 0;
  return html`<section class="card waits">
    <h2>Waits</h2>
    <p><small>${count(parked, "parked session")}${isEmpty ? ". Nothing waits." : ""}</small></p>
    <${LoadStatus} of=${list} />
    <div ...${props}>
      ${rows.map(({ key, row, gone }) => html`<${OpenWait} key=${key} wait=${row} gone=${gone} onDone=${list.reload} />`)}
    </div>
    ${list.value?.hasMore && html`<p><small>These are the oldest. <a href="#/inbox">See all waits</a></small></p>`}
  </section>`;
}
