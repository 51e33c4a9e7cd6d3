// Text reaches the page only through these templates, which never make it markup.

import htm from "../../vendor/htm.js";
import { h } from "../../vendor/preact.js";

export { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } from "../../vendor/hooks.js";

export const html = htm.bind(h);

/**
 * An event, as the element that listens for it gets it.
 * @template {Element} [T=HTMLInputElement]
 * @typedef {Event & {currentTarget: T}} EventOn
 */
