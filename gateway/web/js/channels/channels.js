// The Channels screen: the gateway's health and, for an admin, pairing.

import { call, may } from "../core/store.js";
import { Header } from "../ui/header.js";
import { html } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { Health, Verdict } from "./health.js";
import { PairedPeople, Requests } from "./pairing.js";

/** @import { Report } from "./health.js" */
/** @import { Book } from "./pairing.js" */

const POLL_MS = 3000;

/** @returns {Promise<Report>} */
async function loadReport() {
  const { report } = await call("health");
  return report;
}

/** @returns {Promise<Book | null>} */
async function loadBook() {
  return may("admin") ? call("channels.pairing.list") : null;
}

export function Channels() {
  const health = useLoad(loadReport, [], { everyMs: POLL_MS });
  const pairing = useLoad(loadBook, [], { everyMs: POLL_MS });
  const report = health.value;
  const book = health.value || health.problem ? pairing.value : null; // Or the verdict would push the buttons down.
  // The requests come before the problems, which may appear at any time and would move them.
  return html`<${Header} title="Channels" />
    <div class="scroll" tabindex="0" role="region" aria-label="Health and pairing"><div class="page channels">
      <${LoadStatus} of=${health} />
      ${report && html`<${Verdict} report=${report} />`}
      ${pairing.problem && html`<${LoadStatus} of=${pairing} />`}
      ${book && html`<${Requests} book=${book} reload=${pairing.reload} />`}
      ${report && html`<${Health} report=${report} />`}
      ${book && html`<${PairedPeople} book=${book} reload=${pairing.reload} />`}
    </div></div>`;
}
