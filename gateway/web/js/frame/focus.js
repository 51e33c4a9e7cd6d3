// When the focused element leaves the page, the browser sends the keyboard back to the top. This keeps it nearby.

/** @param {Element} element */
function surroundings(element) {
  const found = [];
  for (let at = element; at.parentElement; at = at.parentElement) {
    found.push(at.nextElementSibling, at.previousElementSibling, at.parentElement);
  }
  return found.filter((one) => one instanceof HTMLElement);
}

/**
 * A neighbour takes the focus as a whole. Were it a button, a second Enter would press it.
 * @param {HTMLElement} element
 */
function takeFocus(element) {
  if (!element.isConnected || element.matches("button, a, input, select, summary")) return false;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  return document.activeElement === element;
}

export function keepFocus() {
  /** @type {Element | null} */
  let focused = null;
  /** @type {HTMLElement[]} */
  let nearby = [];

  document.addEventListener("focusin", ({ target }) => {
    focused = /** @type {Element} */ (target);
    nearby = surroundings(focused);
  });
  const observer = new MutationObserver(() => {
    if (!focused || focused.isConnected || document.activeElement !== document.body) return;
    focused = null;
    nearby.some(takeFocus);
  });
  observer.observe(document.body, { childList: true, subtree: true });
}
