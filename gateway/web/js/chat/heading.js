// The top of the chat: which session this is, and what can be done with it.

import { may } from "../core/store.js";
import { ThinkingButton } from "../message/reasoning.js";
import { archive, canPin, togglePin } from "../sessions/actions.js";
import { originOf } from "../sessions/describe.js";
import { RenameButton } from "../sessions/rename.js";
import { Action } from "../ui/action.js";
import { Bar } from "../ui/bar.js";
import { count, span, titleOf } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html } from "../ui/html.js";
import { useNow } from "../ui/now.js";

/** @import { Address, SessionRow } from "../core/protocol.js" */

/** @param {{expiresAt: number}} props */
function Incognito({ expiresAt }) {
  return html`<span class="badge">Incognito · ${span(expiresAt - useNow(10_000))} left</span>`;
}

/** @param {{row: SessionRow}} props */
function Facts({ row }) {
  const context = `${count(row.totalTokens)} of ${count(row.contextTokens)} tokens`;
  return html`${row.expiresAt && html`<${Incognito} expiresAt=${row.expiresAt} />`}
    <small class="wide clip">${[originOf(row), row.agentId, row.model].filter(Boolean).join(" · ")}</small>
    <span class="wide"><${Bar} value=${row.totalTokens} max=${row.contextTokens} label=${context} /></span>`;
}

/** @param {{row: SessionRow}} props */
function Buttons({ row }) {
  if (!may("write") || row.isMain) return null;
  if (row.incognito || row.archived) return html`<${RenameButton} row=${row} />`;
  return html`<${RenameButton} row=${row} />
    ${canPin(row) && html`<${Action} icon="pin" label=${row.pinned ? "Unpin" : "Pin"} aria-pressed=${row.pinned} act=${() => togglePin(row)} />`}
    <${Action} icon="archive" label="Archive" act=${() => archive([row])} />`;
}

/** @param {{address: Address, row?: SessionRow}} props */
export function Heading({ address: { sessionKey }, row }) {
  const unwritten = { key: sessionKey, isMain: /^(agent:[^:]+:main|global)$/.test(sessionKey) };
  return html`<${Header} title=${titleOf(row ?? unwritten)}>
    ${row && html`<${Facts} row=${row} /><${ThinkingButton} row=${row} /><${Buttons} row=${row} />`}
  <//>`;
}
