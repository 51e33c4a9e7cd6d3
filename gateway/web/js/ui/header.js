// The top of every screen.

import { definePart } from "../core/store.js";
import { html } from "./html.js";
import { IconButton } from "./icons.js";

/** On a narrow screen the sidebar is a menu. */
export const menu = definePart(() => ({ isOpen: false }));

/** @param {boolean} isOpen */
export function setMenu(isOpen) {
  menu.get().isOpen = isOpen;
  menu.changed();
}

/** @param {{title: unknown, children?: unknown}} props */
export function Header({ title, children }) {
  return html`<header class="top">
    <${IconButton} icon="menu" label="Menu" id="menu" aria-expanded=${menu.use().isOpen} onClick=${() => setMenu(true)} />
    <h1>${title}</h1>
    ${children}
  </header>`;
}
