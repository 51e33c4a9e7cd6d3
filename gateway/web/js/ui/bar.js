import { html } from "./html.js";

const HIGH_SHARE = 0.85;

/** @param {{value: number, max: number, label: string}} props */
export function Bar({ value, max, label }) {
  const share = max > 0 ? Math.min(1, value / max) : 0;
  return html`<span class="bar" role="meter" aria-label=${label} title=${label} aria-valuenow=${Math.round(share * 100)}>
    <span class=${share > HIGH_SHARE ? "high" : ""} style=${{ width: `${share * 100}%` }}></span>
  </span>`;
}
