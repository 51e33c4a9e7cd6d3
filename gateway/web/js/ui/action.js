// Actions that happen once, however they are clicked.

import { html, useRef, useState } from "./html.js";
import { Icon } from "./icons.js";
import { complain } from "./toast.js";

/**
 * `run` does `act`, and shows its failure in a toast. It ignores a click while `act` is under way. It also ignores
 * the second half of a double click, which may land on a row that has just moved up.
 * @param {() => unknown} act
 */
export function useAction(act) {
  const [isBusy, setBusy] = useState(false);
  const underWay = useRef(false); // The state follows only at the next render.

  /** @param {Event} [event] */
  async function run(event) {
    event?.preventDefault();
    const isSecondClick = event instanceof MouseEvent && event.detail > 1;
    if (underWay.current || isSecondClick) return;
    underWay.current = true;
    setBusy(true);
    try {
      await act();
    } catch (error) {
      complain(error);
    }
    underWay.current = false;
    setBusy(false);
  }
  return { run, isBusy };
}

/**
 * A button for `act`. With `icon` it shows only that, and `label` names it.
 * It uses `aria-disabled`, because a button that becomes `disabled` drops the focus.
 * @param {{act: () => unknown, icon?: string, label?: string, disabled?: boolean, children?: unknown}} props
 */
export function Action({ act, icon, label, disabled = false, children, ...more }) {
  const { run, isBusy } = useAction(act);
  return html`<button type="button" class=${icon && "plain"} aria-label=${label} title=${icon && label}
    aria-disabled=${disabled || isBusy} onClick=${disabled ? null : run} ...${more}>
    ${icon ? html`<${Icon} name=${icon} />` : children}
  </button>`;
}
