// Lists that do not move under the pointer or the keyboard's focus.

import { useEffect, useRef, useState } from "./html.js";

const DOUBLE_CLICK_MS = 500;

/**
 * @template T
 * @typedef {{key: string, row: T, gone: boolean}} StillRow
 */

/**
 * `fresh` in the order of `shown`. A row that has left keeps its place, and new rows come last.
 * @template T
 * @param {StillRow<T>[]} shown
 * @param {StillRow<T>[]} fresh
 */
function inPlace(shown, fresh) {
  const freshByKey = new Map(fresh.map((one) => [one.key, one]));
  const shownKeys = new Set(shown.map((one) => one.key));
  const kept = shown.map((one) => freshByKey.get(one.key) ?? { ...one, gone: true });
  return [...kept, ...fresh.filter((one) => !shownKeys.has(one.key))];
}

/**
 * Whether someone is aiming at the element that `props` are spread on.
 * Whoever presses a button there wants to see its effect, so that ends the hold until they move on.
 */
export function useHold() {
  const [hasPointer, setPointer] = useState(false);
  const [hasFocus, setFocus] = useState(false);
  const timer = useRef(0);
  useEffect(() => () => clearTimeout(timer.current), []);

  function release() {
    setPointer(false);
    setFocus(false);
  }
  /** @param {PointerEvent} event */
  function onPointerMove(event) {
    // A browser also reports a move when the page changes under a resting pointer.
    if (event.movementX || event.movementY) setPointer(true);
  }
  /** @param {MouseEvent & {target: Element}} event */
  function onClickCapture(event) {
    if (!event.target.closest("button")) return;
    clearTimeout(timer.current);
    timer.current = setTimeout(release, DOUBLE_CLICK_MS);
  }
  /** @param {FocusEvent & {target: HTMLElement}} event */
  function onFocusIn({ target }) {
    // A click leaves the focus behind, and so does a row that goes. Neither is someone aiming.
    setFocus(target.matches(":focus-visible") && target.tabIndex >= 0);
  }
  const props = {
    onPointerEnter: () => setPointer(true),
    onPointerLeave: () => setPointer(false),
    onPointerMove,
    onClickCapture,
    onFocusIn,
    onFocusOut: () => setFocus(false),
  };
  return { isHeld: hasPointer || hasFocus, props };
}

/**
 * The rows to draw. Their contents are always fresh, but their order stays while `isHeld`.
 * Draw a row that is `gone` at its usual height, with the class `gone`, and with its actions off.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {boolean} isHeld
 * @returns {StillRow<T>[]}
 */
export function useStillRows(rows, keyOf, isHeld) {
  const shown = useRef(/** @type {StillRow<T>[]} */ ([]));
  const fresh = rows.map((row) => ({ key: keyOf(row), row, gone: false }));
  shown.current = isHeld ? inPlace(shown.current, fresh) : fresh;
  return shown.current;
}

/**
 * Both hooks, for a single list. Spread `props` on the list's element.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 */
export function useStill(rows, keyOf) {
  const { isHeld, props } = useHold();
  return { rows: useStillRows(rows, keyOf, isHeld), props };
}
