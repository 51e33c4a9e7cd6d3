// What a search finds: sessions by their names, and messages by their words.

import { chatUrl } from "../core/place.js";
import { call } from "../core/store.js";
import { ago, titleOf } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { Pager, Pages } from "../ui/pager.js";
import { useStill } from "../ui/still.js";
import { idOf } from "./actions.js";
import { originOf } from "./describe.js";
import { useSessionPage } from "./pages.js";

/** @import { SessionRow } from "../core/protocol.js" */

/**
 * @typedef {object} Hit
 * @property {string} agentId
 * @property {string} sessionKey
 * @property {string} sessionId
 * @property {number} seq
 * @property {string} role
 * @property {number} timestamp
 * @property {string} snippet
 */

const NAMES_PAGE = 8;
const HITS_PAGE = 50;

/** @param {{text: string, query: string}} props */
function Marked({ text, query }) {
  const words = query.match(/[\p{L}\p{N}]+/gu);
  if (!words) return text;
  const parts = text.split(new RegExp(`(${words.join("|")})`, "iu"));
  return parts.map((part, index) => (index % 2 ? html`<mark>${part}</mark>` : part));
}

/** @param {{sessions: SessionRow[], query: string}} props */
function Names({ sessions, query }) {
  const { rows, props } = useStill(sessions, idOf);
  /** @param {SessionRow} row */
  const factsOf = (row) => [originOf(row), row.key, row.archived && "archived", ago(row.updatedAt)];
  return html`<ul class="results" ...${props}>
    ${rows.slice(0, NAMES_PAGE).map(({ key, row }) => html`<li key=${key}>
      <a href=${chatUrl(row.agentId, row.key)}>
        <span><${Marked} text=${titleOf(row)} query=${query} /></span>
        <small>${factsOf(row).filter(Boolean).join(" · ")}</small>
      </a>
    </li>`)}
  </ul>`;
}

/** @param {{query: string, agentId: string}} props */
export function NamedSessions({ query, agentId }) {
  const [offset, setOffset] = useState(0);
  const list = useSessionPage({ search: query, agentId, archived: "all" }, NAMES_PAGE, offset);
  const page = list.value;
  if (!page?.total) return list.problem ? html`<${LoadStatus} of=${list} />` : null;
  return html`<section class="found">
    <div class="toolbar">
      <h2>Names</h2>
      <${Pages} of="names" page=${page} onOffset=${setOffset} />
    </div>
    <${LoadStatus} of=${list} />
    <${Names} key=${page.offset} sessions=${page.sessions} query=${query} />
  </section>`;
}

/** @param {{hit: Hit, sessions: SessionRow[], query: string}} props */
function HitLink({ hit, sessions, query }) {
  const named = { agentId: hit.agentId, key: hit.sessionKey };
  const row = sessions.find((one) => idOf(one) === idOf(named)) ?? named;
  const facts = [titleOf(row), hit.agentId, hit.role, ago(hit.timestamp)];
  return html`<li><a href=${chatUrl(hit.agentId, hit.sessionKey, { session: hit.sessionId, seq: hit.seq })}>
    <small>${facts.join(" · ")}</small>
    <span><${Marked} text=${hit.snippet} query=${query} /></span>
  </a></li>`;
}

/**
 * A cursor leads only to older hits, so the way back is `trail`: the cursors of the pages so far.
 * @param {{query: string, agentId: string, trail: string[], onTrail: (trail: string[]) => void}} props
 */
export function Messages({ query, agentId, trail, onTrail }) {
  /** @returns {Promise<{results: Hit[], sessions: SessionRow[], nextCursor: string | null, trail: string[]}>} */
  async function load() {
    const params = { query, agentId, order: "newest", cursor: trail.at(-1), limit: HITS_PAGE, scope: {} };
    return { ...(await call("sessions.search", params)), trail };
  }
  const found = useLoad(load, [trail.at(-1)], { keep: true });
  const page = found.value;
  if (!page) return html`<${LoadStatus} of=${found} />`;

  const offset = page.trail.length * HITS_PAGE;
  const shown = page.results.length;
  const hasMore = page.nextCursor !== null;
  const total = hasMore ? undefined : offset + shown;
  /** @param {number} direction */
  const turn = (direction) => onTrail(direction > 0 ? [...page.trail, page.nextCursor ?? ""] : page.trail.slice(0, -1));
  return html`<section class="found">
    <div class="toolbar">
      <h2>Messages, the newest first</h2>
      <${Pager} ...${{ offset, shown, total, hasMore }} onTurn=${turn} />
    </div>
    <${LoadStatus} of=${found} />
    ${shown === 0 && html`<p role="status">No message holds all of those words.</p>`}
    <ul class="results">
      ${page.results.map((hit) => html`<${HitLink} hit=${hit} sessions=${page.sessions} query=${query} />`)}
    </ul>
  </section>`;
}
