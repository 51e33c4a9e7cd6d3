// One short notice at a time, on what an action did.

import { definePart, isLoggedIn } from "../core/store.js";
import { reasonOf } from "./format.js";
import { html, useEffect } from "./html.js";
import { IconButton } from "./icons.js";
import { useHold } from "./still.js";

const SHOWN_MS = 10_000;

/** @typedef {{text: string, undo?: () => unknown}} Notice */

const toasts = definePart(() => ({ shown: /** @type {Notice | null} */ (null) }));

/** @param {Notice | null} notice */
function show(notice) {
  if (!isLoggedIn()) return;
  toasts.get().shown = notice;
  toasts.changed();
}

/**
 * @param {string} text
 * @param {() => unknown} [undo]
 */
export const toast = (text, undo) => show({ text, undo });

/** @param {unknown} error */
export const complain = (error) => toast(reasonOf(error));

/** @param {{notice: Notice}} props */
function Shown({ notice }) {
  const { isHeld, props } = useHold();
  useEffect(() => {
    if (isHeld) return;
    const timer = setTimeout(() => show(null), SHOWN_MS);
    return () => clearTimeout(timer);
  }, [notice, isHeld]);

  /** @param {MouseEvent} event */
  function undo(event) {
    if (event.detail > 1) return; // The toast may have appeared under a double click.
    show(null);
    Promise.resolve().then(notice.undo).catch(complain);
  }
  return html`<div class="toast" ...${props}>
    ${notice.text} ${notice.undo && html`<button onClick=${undo}>Undo</button>`}
    <${IconButton} icon="close" label="Dismiss" onClick=${() => show(null)} />
  </div>`;
}

export function Toast() {
  const { shown } = toasts.use();
  return html`<div role="status">${shown && html`<${Shown} notice=${shown} />`}</div>`;
}
