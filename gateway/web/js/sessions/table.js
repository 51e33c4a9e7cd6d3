// One page of sessions, to tick and to rename.

import { chatUrl } from "../core/place.js";
import { may } from "../core/store.js";
import { Bar } from "../ui/bar.js";
import { ago, count, titleOf } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { LoadStatus } from "../ui/load.js";
import { useNow } from "../ui/now.js";
import { Pages } from "../ui/pager.js";
import { useStill } from "../ui/still.js";
import { idOf } from "./actions.js";
import { BulkActions, SelectionCount } from "./bulk.js";
import { originOf, statusOf } from "./describe.js";
import { useSessionPage } from "./pages.js";
import { RenameDialog } from "./rename.js";

/** @import { SessionRow } from "../core/protocol.js" */
/** @import { EventOn } from "../ui/html.js" */
/** @import { Selection } from "./selection.js" */

const PAGE = 50;
const AGES_EVERY_MS = 30_000;

/** @param {{rows: SessionRow[], label: string, selection: Selection}} props */
function Tick({ rows, label, selection }) {
  const ticked = rows.filter(selection.has).length;
  /** @param {EventOn} event */
  const onChange = ({ currentTarget }) => selection.set(rows, currentTarget.checked);
  return html`<input type="checkbox" aria-label=${label} onChange=${onChange}
    checked=${ticked > 0 && ticked === rows.length} indeterminate=${ticked > 0 && ticked < rows.length} />`;
}

/** @param {{row: SessionRow, gone: boolean, selection: Selection, onRename: (row: SessionRow) => void}} props */
function Row({ row, gone, selection, onRename }) {
  const title = titleOf(row);
  const status = gone ? { dot: "", words: "left this page" } : statusOf(row);
  const tokens = `${count(row.totalTokens)} of ${count(row.contextTokens)} tokens`;
  const facts = [row.pinned && "pinned", originOf(row), row.key];
  return html`<tr class=${gone ? "gone" : ""}>
    ${may("write") && html`<td><${Tick} rows=${[row]} label="Select ${title}" selection=${selection} /></td>`}
    <td class="name">
      <a class="clip" href=${chatUrl(row.agentId, row.key)} title=${title}>${title}</a>
      <small class="clip" title=${row.key}>${facts.filter(Boolean).join(" · ")}</small>
      <small class="clip narrow"><span class="dot ${status.dot}"></span>${status.words} · ${row.agentId} · ${row.model}</small>
    </td>
    <td class="wide"><span class="clip">${row.agentId}</span></td>
    <td class="wide" title="${row.modelProvider}/${row.model}"><span class="clip">${row.model}</span></td>
    <td class="wide status" title=${row.lastRunError}><span class="dot ${status.dot}"></span>${status.words}</td>
    <td class="roomy"><${Bar} value=${row.totalTokens} max=${row.contextTokens} label=${tokens} /></td>
    <td class="wide">${ago(row.updatedAt)}</td>
    ${may("write") && html`<td><${IconButton} icon="edit" label="Rename ${title}" onClick=${() => onRename(row)} /></td>`}
  </tr>`;
}

/** @param {{sessions: SessionRow[], selection: Selection, onRename: (row: SessionRow) => void}} props */
function Table({ sessions, selection, onRename }) {
  const still = useStill(sessions, idOf);
  const rows = still.rows.slice(0, PAGE); // On a busy gateway, a held list would grow without end.
  const present = rows.filter((one) => !one.gone).map((one) => one.row);
  useNow(AGES_EVERY_MS);
  return html`<table class="sessions" ...${still.props}>
    <thead><tr>
      ${may("write") && html`<th><${Tick} rows=${present} label="Select all" selection=${selection} /></th>`}
      <th>Session</th>
      <th class="wide">Agent</th>
      <th class="wide">Model</th>
      <th class="wide">Status</th>
      <th class="roomy">Context</th>
      <th class="wide">Updated</th>
      ${may("write") && html`<th><span class="unseen">Actions</span></th>`}
    </tr></thead>
    <tbody>
      ${rows.map(({ key, row, gone }) => html`<${Row} key=${key} ...${{ row, gone, selection, onRename }} />`)}
    </tbody>
  </table>`;
}

/**
 * @param {object} props
 * @param {{archived?: boolean}} props.filter
 * @param {number} props.offset
 * @param {(offset: number) => void} props.onOffset
 * @param {Selection} props.selection
 */
export function SessionList({ filter, offset, onOffset, selection }) {
  const [renamed, setRenamed] = useState(/** @type {SessionRow | null} */ (null));
  const list = useSessionPage(filter, PAGE, offset);
  const page = list.value;
  if (!page) return html`<${LoadStatus} of=${list} />`;
  return html`<${LoadStatus} of=${list} />
    <div class="toolbar">
      ${may("write") && html`<${BulkActions} selection=${selection} showsArchived=${filter.archived} onDone=${list.reload} />`}
      <${Pages} page=${page} onOffset=${onOffset} />
    </div>
    ${may("write") && html`<${SelectionCount} selection=${selection} shown=${page.sessions} />`}
    <${Table} key=${page.offset} sessions=${page.sessions} selection=${selection} onRename=${setRenamed} />
    ${renamed && html`<${RenameDialog} row=${renamed} onClose=${() => setRenamed(null)} />`}`;
}
