// A model's text, which may still be growing. It is patched in place, so that a reader keeps their selection.

import { definePart, isLoggedIn } from "../core/store.js";
import { html, useLayoutEffect, useRef } from "../ui/html.js";
import { copy } from "./clipboard.js";
import { nodesOf } from "./markup.js";
import { patchChildren } from "./patch.js";
import { reselect, selectedIn } from "./selection.js";

/** @import { Selected } from "./selection.js" */

/** The selection of a streaming reply that has just left the page, for the stored reply that takes its place. */
const handover = definePart(() => ({ left: /** @type {{text: string, selected: Selected} | null} */ (null) }));

/**
 * @param {Element} box
 * @param {string} text
 */
function handOver(box, text) {
  const selected = selectedIn(box);
  if (!selected || !isLoggedIn()) return;
  const part = handover.get();
  part.left = { text: text.trim(), selected };
  setTimeout(() => (part.left = null));
}

/** @param {string} text */
function handedOver(text) {
  const { left } = handover.get();
  return left && text.includes(left.text) ? left.selected : null;
}

/** @param {MouseEvent & {target: Element}} event */
function copyCode({ target }) {
  if (target.matches(".copy")) copy(target.closest(".code")?.querySelector("pre")?.textContent ?? "");
}

/** @param {{text: string}} props */
export function Markdown({ text }) {
  const box = useRef(/** @type {Element | null} */ (null));
  const shown = useRef("");
  useLayoutEffect(() => {
    const element = /** @type {Element} */ (box.current);
    const selected = shown.current ? selectedIn(element) : handedOver(text);
    patchChildren(element, nodesOf(text));
    if (selected) reselect(element, selected);
    shown.current = text;
  }, [text]);
  useLayoutEffect(() => {
    const element = /** @type {Element} */ (box.current);
    return () => handOver(element, shown.current);
  }, []);
  return html`<div class="markdown" dir="auto" ref=${box} onClick=${copyCode}></div>`;
}
