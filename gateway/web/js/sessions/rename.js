import { Dialog } from "../ui/dialog.js";
import { titleOf } from "../ui/format.js";
import { html } from "../ui/html.js";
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
