// The oldest open waits. The inbox has them all.

import { call } from "../core/store.js";
import { WaitList } from "../inbox/wait-list.js";
import { count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";

/** @import { Wait } from "../core/protocol.js" */

const LISTED = 5;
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

/** @param {{parked: number}} props */
export function Waits({ parked }) {
  const list = useLoad(loadWaits, [], { everyMs: EVERY_MS });
  const isEmpty = list.value?.waits.length === 0 && parked === 0;
  const hasMore = list.value?.hasMore || parked > (list.value?.waits.length ?? parked);
  return html`<section class="card waits">
    <h2>Waits</h2>
    <p><small>${count(parked, "parked session")}${isEmpty ? ". Nothing waits." : ""}</small></p>
    <${LoadStatus} of=${list} />
    <${WaitList} waits=${list.value?.waits ?? []} reload=${list.reload} namesSession />
    ${hasMore && html`<p><small><a href="#/inbox">See all waits</a></small></p>`}
  </section>`;
}
