// The live state of the runtime: slots, the tree of actors, open waits, dead letters and the stores.

import { call } from "../core/store.js";
import { count } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useRef } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { useHold } from "../ui/still.js";
import { Deliveries } from "./deliveries.js";
import { Figures } from "./figures.js";
import { Stores } from "./stores.js";
import { Tree } from "./tree.js";
import { Waits } from "./waits.js";

/** @import { LiveAgent } from "./tree.js" */

/**
 * @typedef {object} RuntimeState
 * @property {number} slots
 * @property {number} slotsHeld
 * @property {number} slotsWanted
 * @property {number} connections
 * @property {LiveAgent[]} agents
 * @property {number} agentsElsewhere
 * @property {{turns: number, commitMs: number}[]} samples
 */

const EVERY_MS = 1000;

/**
 * `top` keeps its height while someone aims at the children below it. Its own growth would move their buttons.
 * @param {{top: unknown, children: unknown}} props
 */
function Stack({ top, children }) {
  const { isHeld, props } = useHold();
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  const height = isHeld ? box.current?.getBoundingClientRect().height : undefined;
  return html`<div ref=${box} class="steady" style=${{ height: height ? `${height}px` : "" }}>${top}</div>
    <div ...${props}>${children}</div>`;
}

/** @param {{state: RuntimeState}} props */
function Cards({ state }) {
  const parked = state.agents.reduce((sum, agent) => sum + agent.states.parked, 0);
  return html`${state.agentsElsewhere > 0 && html`<p><small>
      The slots, the tree and the stores are this node's. They leave out ${count(state.agentsElsewhere, "agent")} of the cluster.
    </small></p>`}
    <${Figures} state=${state} />
    <${Stack} top=${html`<${Tree} state=${state} />`}>
      <${Stack} top=${html`<${Waits} parked=${parked} />`}>
        <${Stack} top=${html`<${Deliveries} />`}><${Stores} /><//>
      <//>
    <//>`;
}

/** @returns {Promise<RuntimeState>} */
const loadState = () => call("runtime.status");

export function Runtime() {
  const state = useLoad(loadState, [], { everyMs: EVERY_MS });
  return html`<${Header} title="Runtime" />
    <div class="scroll"><div class="page">
      <${LoadStatus} of=${state} />
      ${state.value && html`<${Cards} state=${state.value} />`}
    </div></div>`;
}
