// A list of things that each have a state, a name, some facts and a few buttons.

import { html } from "./html.js";

/** @typedef {"done" | "failed" | "running" | ""} Tone */

/**
 * @param {object} props
 * @param {unknown} props.title
 * @param {Tone} [props.tone] The colour of its dot. The facts must say the same in words.
 * @param {unknown[]} [props.facts] Those that are false or empty are left out.
 * @param {unknown} [props.note] A last line.
 * @param {boolean} [props.gone]
 * @param {unknown} [props.children] Its buttons.
 */
export function Listed({ title, tone = "", facts = [], note, gone = false, children }) {
  return html`<li class=${gone ? "gone" : null}>
    <span class="dot ${tone}"></span>
    <div class="about">
      <b>${title}</b>
      <small>${facts.filter(Boolean).join(" · ")}</small>
      ${note}
    </div>
    ${children && html`<div class="controls">${children}</div>`}
  </li>`;
}
