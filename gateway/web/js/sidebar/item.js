// One session in the sidebar.

import { useAgents } from "../core/agents.js";
import { chatUrl } from "../core/place.js";
import { may } from "../core/store.js";
import { archive, canPin, togglePin } from "../sessions/actions.js";
import { statusOf } from "../sessions/describe.js";
import { Action } from "../ui/action.js";
import { titleOf } from "../ui/format.js";
import { html } from "../ui/html.js";
import { failureOf } from "./outline.js";

/** @import { SessionRow } from "../core/protocol.js" */
/** @import { Entry } from "./outline.js" */

/** @param {{row: SessionRow}} props */
function Mark({ row }) {
  if (!row.hasActiveRun && !row.unread) return null;
  const { dot, words } = row.hasActiveRun ? statusOf(row) : { dot: "unread", words: "unread" };
  return html`<span class="dot ${dot}" role="img" aria-label=${words} title=${words}></span>`;
}

/** @param {{row: SessionRow, onRename: (row: SessionRow) => void}} props */
function Actions({ row, onRename }) {
  const title = titleOf(row);
  const pin = `${row.pinned ? "Unpin" : "Pin"} ${title}`;
  return html`<span class="actions">
    <${Action} icon="edit" label="Rename ${title}" act=${() => onRename(row)} />
    ${!row.incognito && canPin(row) && html`<${Action} icon="pin" label=${pin} act=${() => togglePin(row)} />`}
    ${!row.incognito && html`<${Action} icon="archive" label="Archive ${title}" act=${() => archive([row])} />`}
  </span>`;
}

/** @param {{entry: Entry, isCurrent: boolean, onRename: (row: SessionRow) => void}} props */
export function Item({ entry: { row, note, hasNote, gone }, isCurrent, onRename }) {
  const suffix = useAgents().length > 1 && row.isMain ? ` · ${row.agentId}` : "";
  const title = titleOf(row) + suffix;
  const tip = [title, note, `Agent ${row.agentId}`, row.model && `Model ${row.modelProvider}/${row.model}`];
  return html`<div class="item ${gone ? "gone" : ""}">
    <a href=${chatUrl(row.agentId, row.key)} title=${tip.filter(Boolean).join("\n")} aria-current=${isCurrent ? "page" : null}>
      <span class="clip">${row.incognito && html`<span class="badge">Incognito</span> `}${title}</span>
      ${!gone && html`<${Mark} row=${row} />`}
      ${hasNote && html`<small class="clip ${failureOf(row) ? "bad" : ""}">${note}</small>`}
    </a>
    ${may("write") && !row.isMain && !gone && html`<${Actions} row=${row} onRename=${onRename} />`}
  </div>`;
}
