// @ts-nocheck
// The live state of the runtime: slots, open waits, the tree of actors, dead letters and the stores.

import { chatUrl } from "../core/place.js";
import { call } from "../core/store.js";
import { Bar } from "../ui/bar.js";
import { ago, bytes, count, span } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { useLoad } from "../ui/load.js";
import { complain, toast } from "../ui/toast.js";

const SAMPLES = 120;
const LISTED = 100;

function Chart({ title, samples, field, unit }) {
  const values = samples.map((sample) => sample[field]);
  const most = Math.max(1, ...values);
  const points = values.map((value, index) => `${SAMPLES - values.length + index},${39 - (37 * value) / most}`).join(" ");
  return html`<section class="card">
    <h2>${title}</h2>
    <p class="figure">${values.at(-1) ?? 0}<small> ${unit} · peak ${Math.max(0, ...values)}</small></p>
    <svg class="chart" viewBox="0 0 ${SAMPLES - 1} 40" preserveAspectRatio="none" role="img" aria-label="${title}, the last two minutes">
      <line x2=${SAMPLES} y1="39" y2="39" /><polyline points=${points} />
    </svg>
  </section>`;
}

function Session({ agent, session }) {
  const { turn, exhausted, running, waiting, stateText } = session;
  const facts = [
    exhausted ? `${stateText}: ${exhausted}` : stateText,
    running && turn && `turn for ${span(Date.now() - turn.startedAt)}`,
    waiting && `${waiting} queued`,
    turn && `budget ${turn.attemptsLeft} of ${turn.attempts}`,
    turn?.crashes && `crashed ${count(turn.crashes, "time")}`,
  ];
  return html`<li><span class="dot ${exhausted ? "failed" : running ? "running" : ""}"></span>
    <a href=${chatUrl(agent, session.key)}>${session.key}</a> <small>${facts.filter(Boolean).join(" · ")}</small></li>`;
}

const Tree = ({ state }) => html`<section class="card"><h2>Supervision tree</h2>
  <ul class="tree"><li><b>Host</b> <small>${count(state.agents.length, "agent")} · ${count(state.connections, "connection")}</small>
    <ul>${state.agents.slice(0, LISTED).map((agent) => html`<li key=${agent.id}>
      <span class="dot ${agent.ready ? "done" : "failed"}"></span><b>Agent ${agent.id}</b>
      <small> ${agent.ready ? "" : "restarting · "}${count(agent.liveSessions, "live session")} · ${count(agent.waitingInputs)} queued</small>
      <ul>
        <li>Writer <small>${count(agent.walPages, "WAL page")}</small></li>
        <li>Maintenance <small>checkpoint gate ${agent.cleanupDeferred ? "shut" : "open"}</small></li>
        ${agent.sessions.map((session) => html`<${Session} key=${session.key} agent=${agent.id} session=${session} />`)}
      </ul>
    </li>`)}</ul>
  </li></ul>
</section>`;

// Approvals are fetched apart, so that many older sleeps cannot push them off the page.
async function loadWaits() {
  const [approvals, all] = await Promise.all([{ kind: "approval" }, {}].map((wanted) => call("waits.list", { ...wanted, limit: LISTED })));
  return {
    waits: [...approvals.waits, ...all.waits.filter((wait) => wait.kind !== "approval")],
    more: approvals.nextOffset !== null || all.nextOffset !== null,
  };
}

function Waits({ parked }) {
  const [version, setVersion] = useState(0);
  const found = useLoad(loadWaits, [version], { everyMs: 2000, keep: true }).value;
  const decide = ({ id, runId, agentId }, value) =>
    call("waits.resolve", { id, runId, agentId, value })
      .then(() => toast(value ? "Approved." : "Denied."), complain)
      .then(() => setVersion((before) => before + 1));
  return html`<section class="card waits"><h2>Waits</h2>
    <p><small>${count(parked, "parked session")}${found?.waits.length === 0 ? ". Nothing waits." : ""}</small></p>
    ${found?.waits.map((wait) => html`<div role="group" aria-label=${wait.id} key=${JSON.stringify([wait.agentId, wait.runId, wait.id])}>
      <div class="toolbar">
        <span><b>${wait.tool}</b> in <a href=${chatUrl(wait.agentId, wait.sessionKey)}>${wait.sessionKey}</a> <small>${wait.id} · ${ago(wait.createdAtMs)}</small></span>
        ${wait.kind === "approval" && html`<button class="push primary" onClick=${() => decide(wait, true)}>Approve</button>
          <button onClick=${() => decide(wait, false)}>Deny</button>`}
      </div>
      ${wait.arguments && html`<pre>${wait.text ?? wait.arguments}</pre>`}
    </div>`)}
    ${found?.more && html`<p><small>Only the oldest are shown. For the rest: trioclaw waits list</small></p>`}
  </section>`;
}

function Deliveries() {
  const [version, setVersion] = useState(0);
  const found = useLoad(() => call("deliveries.list"), [version], { everyMs: 5000, keep: true }).value?.deliveries;
  const retry = ({ id, agentId }) => call("deliveries.retry", { id, agentId }).then(() => setVersion(version + 1), complain);
  return html`<section class="card"><h2>Dead letters and waiting replies</h2>
    ${found?.length === 0 && html`<p><small>Every reply has been delivered.</small></p>`}
    ${found?.slice(0, LISTED).map((one) => html`<div class="toolbar" key=${one.id}>
      <span><span class="dot ${one.state === "dead" ? "failed" : "running"}"></span>
        <a href=${chatUrl(one.agentId, one.sessionKey)}>${one.channel} ${one.to}</a> <small>${ago(one.since)} · ${one.error}</small></span>
      ${one.state === "dead" && html`<button class="push" onClick=${() => retry(one)}>Retry</button>`}
    </div>`)}
  </section>`;
}

const isForGood = (step) => step.action === "evict" || step.action === "remove-file";

function Store({ store }) {
  const [preview, setPreview] = useState(null);
  const clean = (dryRun, only) => call("sessions.cleanup", { agent: store.agentId, dryRun, only, enforce: true });
  const losses = preview?.actions.filter(isForGood) ?? [];
  const shown = [...losses, ...(preview?.actions.filter((step) => !isForGood(step)) ?? [])];
  const apply = () => clean(false, preview.actions).then((done) => (setPreview(null), toast(done.deferredReason ? `Deferred: ${done.deferredReason}` : "Cleaned up.")), complain);
  const last = store.lastCleanup;
  return html`<div class="store">
    <div class="toolbar">
      <b>${store.agentId}</b>
      ${store.maxBytes && html`<${Bar} value=${store.bytes} max=${store.maxBytes} label="Disk budget" />`}
      <span>${bytes(store.bytes)}${store.maxBytes ? ` of ${bytes(store.maxBytes)}` : ""}</span>
      <button class="push" onClick=${() => clean(true).then(setPreview, complain)}>Preview cleanup</button>
    </div>
    <small>WAL ${bytes(store.walBytes)} · archive files ${bytes(store.archiveBytes)} · gate ${store.gate} · last pass ${last ? ago(last.ts) : "never"}</small>
    ${preview && html`<div class="toolbar" role="status">
        <span>${preview.actions.length ? `${count(preview.actions.length, "step")}; ${count(preview.afterCount, "session")} would be left.` : "Nothing to clean up."}</span>
        ${losses.length > 0 && html`<b>${count(losses.length)} may be deleted for good.</b>`}
        ${preview.actions.length > 0 && html`<button class="primary" onClick=${apply}>Apply</button>`}
      </div>
      <ul class="steps">${shown.slice(0, LISTED).map((step) => html`<li class="clip"><b>${step.action}</b> ${step.name} <small>${step.reason}</small></li>`)}
        ${shown.length > LISTED && html`<li>and ${count(shown.length - LISTED)} more</li>`}
      </ul>`}
  </div>`;
}

export function Runtime() {
  const state = useLoad(() => call("runtime.status"), [], { everyMs: 1000, keep: true }).value;
  const stores = useLoad(() => call("storage.status"), [], { everyMs: 10_000, keep: true }).value?.stores ?? [];
  return html`<${Header} title="Runtime" />
    <div class="scroll">${state && html`<div class="page">
      <div class="cards">
        <section class="card"><h2>Turn slots</h2>
          <p class="figure">${count(state.slotsHeld)}<small> of ${count(state.slots)} · ${count(state.slotsWanted)} waiting</small></p>
          <${Bar} value=${state.slotsHeld} max=${state.slots} label="Slots held" />
        </section>
        <${Chart} title="Turns" unit="a second" samples=${state.samples} field="turns" />
        <${Chart} title="Slowest commit" unit="ms" samples=${state.samples} field="commitMs" />
      </div>
      <${Waits} parked=${state.agents.reduce((sum, agent) => sum + agent.states.parked, 0)} />
      <${Tree} state=${state} />
      <${Deliveries} />
      <section class="card"><h2>Stores</h2>${stores.map((store) => html`<${Store} key=${store.agentId} store=${store} />`)}</section>
    </div>`}</div>`;
}
