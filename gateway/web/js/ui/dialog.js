// A modal form. The browser keeps the focus inside it, and gives it back afterwards.

import { useAction } from "./action.js";
import { reasonOf } from "./format.js";
import { html, useId, useLayoutEffect, useRef, useState } from "./html.js";

/**
 * Draw it while it should be open. It calls `onClose` on Cancel, on Escape, and once `onSubmit` has succeeded.
 * If that fails, it stays open with the reason and with what was typed.
 * @param {object} props
 * @param {string} props.title
 * @param {() => void} props.onClose
 * @param {(fields: FormData) => unknown} [props.onSubmit] Without it, the only button is Close.
 * @param {string} [props.action] The label of the button that submits.
 * @param {boolean} [props.danger] The action cannot be undone.
 * @param {unknown} props.children
 */
export function Dialog({ title, onClose, onSubmit, action = "Save", danger = false, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const form = useRef(/** @type {HTMLFormElement | undefined} */ (undefined));
  const [problem, setProblem] = useState("");
  const titleId = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);

  const submit = useAction(async () => {
    setProblem("");
    try {
      await onSubmit?.(new FormData(form.current));
      onClose();
    } catch (error) {
      setProblem(reasonOf(error));
    }
  });

  /** @param {MouseEvent & {target: Element}} event */
  function ignoreSecondClick(event) {
    // The double click that opened the dialog must not also answer it.
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  }

  return html`<dialog ref=${dialog} aria-labelledby=${titleId} onCancel=${onClose} onClickCapture=${ignoreSecondClick}>
    <form ref=${form} onSubmit=${submit.run}>
      <h2 id=${titleId}>${title}</h2>
      ${children}
      ${problem && html`<p class="bad" role="alert">${problem}</p>`}
      <div class="buttons">
        <button type="button" onClick=${onClose}>${onSubmit ? "Cancel" : "Close"}</button>
        ${onSubmit && html`<button class=${danger ? "danger" : "primary"} aria-disabled=${submit.isBusy}>${action}</button>`}
      </div>
    </form>
  </dialog>`;
}
