// The turn slots, and the rates of the last two minutes.

import { Bar } from "../ui/bar.js";
import { count } from "../ui/format.js";
import { html } from "../ui/html.js";

/** @import { RuntimeState } from "./runtime.js" */

const SAMPLES = 120;

/** @param {{title: string, unit: string, values: number[]}} props */
function Chart({ title, unit, values }) {
  const peak = Math.max(0, ...values);
  const left = SAMPLES - values.length;
  const points = values.map((value, index) => `${left + index},${39 - (37 * value) / Math.max(1, peak)}`);
  return html`<section class="card">
    <h2>${title}</h2>
    <p class="figure">${values.at(-1) ?? 0}<small> ${unit} · peak ${peak}</small></p>
    <svg class="chart" viewBox="0 0 ${SAMPLES - 1} 40" preserveAspectRatio="none" role="img"
      aria-label="${title}, the last two minutes">
      <line x2=${SAMPLES} y1="39" y2="39" />
      <polyline points=${points.join(" ")} />
    </svg>
  </section>`;
}

/** @param {{state: RuntimeState}} props */
export function Figures({ state: { slots, slotsHeld, slotsWanted, samples } }) {
  return html`<div class="cards">
    <section class="card">
      <h2>Turn slots</h2>
      <p class="figure">${count(slotsHeld)}<small> of ${count(slots)} · ${count(slotsWanted)} waiting</small></p>
      <${Bar} value=${slotsHeld} max=${slots} label="Slots held" />
    </section>
    <${Chart} title="Turns" unit="a second" values=${samples.map((sample) => sample.turns)} />
    <${Chart} title="Slowest commit" unit="ms" values=${samples.map((sample) => sample.commitMs)} />
  </div>`;
}
