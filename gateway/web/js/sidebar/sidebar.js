// The sidebar: Home, the pinned, threads with their children, and groups.

import { useAgents } from "../core/agents.js";
import { idOf } from "../sessions/actions.js";
import { RenameDialog } from "../sessions/rename.js";
import { html, useEffect, useRef, useState } from "../ui/html.js";
import { LoadStatus } from "../ui/load.js";
import { useHold } from "../ui/still.js";
import { directory } from "./directory.js";
import { Item } from "./item.js";
import { outlineOf, SECTIONS, useStillOutline } from "./outline.js";

/** @import { Address, Agent, SessionRow } from "../core/protocol.js" */
/** @import { Entry } from "./outline.js" */

/** @typedef {{entries: Entry[], currentId: string, onRename: (row: SessionRow) => void}} Shared */

/** @param {Shared & {place: string}} props */
function List({ place, ...shared }) {
  const own = shared.entries.filter((entry) => entry.place === place);
  if (own.length === 0) return null;
  return html`<ul>
    ${own.map((entry) => html`<li key=${entry.id}>
      <${Item} entry=${entry} isCurrent=${entry.id === shared.currentId} onRename=${shared.onRename} />
      <${List} place=${entry.id} ...${shared} />
    </li>`)}
  </ul>`;
}

/** @param {Omit<Shared, "entries"> & {outline: Entry[], hasOlder: boolean}} props */
function Sections({ outline, hasOlder, ...shared }) {
  const { isHeld, props } = useHold();
  const entries = useStillOutline(outline, isHeld);
  const filled = SECTIONS.filter((name) => entries.some((entry) => entry.place === name));
  return html`<div ...${props}>
    ${filled.map((name) => html`<section key=${name}>
      ${name && html`<h2>${name}</h2>`}
      <${List} place=${name} entries=${entries} ...${shared} />
    </section>`)}
    ${hasOlder && html`<a class="older-threads" href="#/sessions?show=Conversations">Older threads</a>`}
  </div>`;
}

/**
 * No event announces the sessions of an agent that is added, removed, damaged or restored.
 * @param {Agent[]} agents
 * @param {() => unknown} reload
 */
function useReloadWith(agents, reload) {
  const readable = agents.filter((agent) => !agent.damaged).map((agent) => agent.id).join();
  const before = useRef("");
  useEffect(() => {
    if (before.current) reload();
    before.current = readable;
  }, [readable]);
}

/** @param {{current: Address | null}} props */
export function Sidebar({ current }) {
  const [renamed, setRenamed] = useState(/** @type {SessionRow | null} */ (null));
  const { rows, isLoaded, hasOlder, problem, reload } = directory.use();
  const agents = useAgents();
  useReloadWith(agents, reload);
  const currentId = current ? idOf({ agentId: current.agentId, key: current.sessionKey }) : "";
  const isReady = agents.length > 0 && (isLoaded || problem !== "");
  return html`<div class="lists">
      ${problem && html`<${LoadStatus} of=${{ value: rows, problem, reload }} />`}
      ${isReady && html`<${Sections} outline=${outlineOf(rows, agents)} ...${{ hasOlder, currentId }} onRename=${setRenamed} />`}
    </div>
    ${renamed && html`<${RenameDialog} row=${renamed} onClose=${() => setRenamed(null)} />`}`;
}
