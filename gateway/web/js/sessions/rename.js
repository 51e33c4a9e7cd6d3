import { Dialog } from "../ui/dialog.js";
import { titleOf } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { patch } from "./actions.js";

/** @import { SessionRow } from "../core/protocol.js" */

/** @param {{row: SessionRow, onClose: () => void}} props */
export function RenameDialog({ row, onClose }) {
  /** @param {FormData} fields */
  const save = (fields) => patch(row, { label: String(fields.get("label")).trim() || null });
  const unnamed = titleOf({ ...row, label: undefined });
  return html`<${Dialog} title="Rename" onSubmit=${save} onClose=${onClose}>
    <label>Name <input name="label" autocomplete="off" defaultValue=${row.label} placeholder=${unnamed} /></label>
    <small>Leave it empty to go back to “${unnamed}”.</small>
  <//>`;
}

/**
 * For a place that stays. A list draws the dialog itself, since a row may go while it is open.
 * @param {{row: SessionRow}} props
 */
export function RenameButton({ row }) {
  const [isOpen, setOpen] = useState(false);
  return html`<${IconButton} icon="edit" label="Rename" onClick=${() => setOpen(true)} />
    ${isOpen && html`<${RenameDialog} row=${row} onClose=${() => setOpen(false)} />`}`;
}
