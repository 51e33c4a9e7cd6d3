// The buttons that act on the ticked rows.

import { may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Dialog } from "../ui/dialog.js";
import { count, titleOf } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { archive, idOf, remove, restore, setPinned } from "./actions.js";

/** @import { SessionRow } from "../core/protocol.js" */
/** @import { Selection } from "./selection.js" */

const NAMED_MAX = 8;

/** @param {{rows: SessionRow[], onSubmit: () => unknown, onClose: () => void}} props */
function DeleteDialog({ rows, onSubmit, onClose }) {
  const title = `Delete ${count(rows.length, "session")}?`;
  return html`<${Dialog} title=${title} action="Delete" danger onSubmit=${onSubmit} onClose=${onClose}>
    <ul class="doomed">
      ${rows.slice(0, NAMED_MAX).map((row) => html`<li key=${idOf(row)} class="clip">${titleOf(row)}</li>`)}
      ${rows.length > NAMED_MAX && html`<li>and ${count(rows.length - NAMED_MAX)} more</li>`}
    </ul>
    <p>Their transcripts are kept only as archive files.</p>
  <//>`;
}

/** @param {{selection: Selection, showsArchived: boolean, onDone: () => Promise<void>}} props */
export function BulkActions({ selection, showsArchived, onDone }) {
  const [doomed, setDoomed] = useState(/** @type {SessionRow[] | null} */ (null));
  const { rows } = selection;
  const isEmpty = rows.length === 0;
  const hasArchived = isEmpty ? showsArchived : rows.some((row) => row.archived);
  const hasCurrent = isEmpty ? !showsArchived : rows.some((row) => !row.archived);
  const arePinned = !isEmpty && rows.every((row) => row.pinned);

  /**
   * A row that failed stays ticked.
   * @param {Promise<SessionRow[]>} work
   */
  async function finish(work) {
    selection.set(await work, false);
    await onDone();
  }

  return html`
    ${hasArchived && html`<${Action} disabled=${isEmpty} act=${() => finish(restore(rows))}>Restore<//>`}
    ${hasCurrent && html`
      <${Action} disabled=${isEmpty} act=${() => finish(setPinned(rows, !arePinned))}>${arePinned ? "Unpin" : "Pin"}<//>
      <${Action} disabled=${isEmpty} act=${() => finish(archive(rows))}>Archive<//>`}
    ${may("admin") && html`<${Action} disabled=${isEmpty} act=${() => setDoomed(rows)}>Delete<//>`}
    ${doomed &&
    html`<${DeleteDialog} rows=${doomed} onSubmit=${() => finish(remove(doomed))} onClose=${() => setDoomed(null)} />`}`;
}

/** @param {{selection: Selection, shown: SessionRow[]}} props */
export function SelectionCount({ selection, shown }) {
  const total = selection.rows.length;
  const elsewhere = total - shown.filter(selection.has).length;
  const where = elsewhere > 0 ? `, ${count(elsewhere)} not on this page` : "";
  return html`<small class="chosen">
    <span aria-live="polite">${total > 0 ? `${count(total)} selected${where}` : "None selected"}</span>
    ${total > 0 && html`<button class="link" onClick=${() => selection.set(selection.rows, false)}>Clear</button>`}
  </small>`;
}
