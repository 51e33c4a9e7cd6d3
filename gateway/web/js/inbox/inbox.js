// The inbox: what every session waits for, and first what a person can answer.

import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { count } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { keyOf, WaitList } from "./wait-list.js";

/** @import { Wait } from "../core/protocol.js" */

/** @typedef {{kind: string, incognito: boolean, size: number}} Pile The open waits that one listing gives. */

const PAGE = 50;
const LISTING_MAX = 1000;
const FOR_PEOPLE = ["approval", "signal"];
const FOR_OTHERS = ["run", "sleep", "client"];
const EVENTS = ["wait.opened", "wait.closed"];

/**
 * @param {string[]} kinds
 * @returns {Promise<Pile[]>}
 */
async function pilesOf(kinds) {
  const { counts, incognito } = await call("waits.subscribe"); // A repeat only counts again.
  const piles = kinds.flatMap((kind) => [
    { kind, incognito: false, size: counts[kind] },
    { kind, incognito: true, size: incognito[kind] },
  ]);
  return piles.filter((pile) => pile.size);
}

/** @param {Pile[]} piles */
const sizeOf = (piles) => piles.reduce((sum, pile) => sum + pile.size, 0);

/**
 * The gateway may end a page early, at its size.
 * @param {Pile} pile
 * @param {number} wanted
 */
async function oldestOf({ kind, incognito }, wanted) {
  /** @type {Wait[]} */
  const waits = [];
  let offset = 0;
  while (offset !== null && waits.length < wanted) {
    const page = await call("waits.list", { kind, incognito, offset, limit: Math.min(wanted - waits.length, LISTING_MAX) });
    waits.push(...page.waits);
    offset = page.nextOffset;
  }
  return waits;
}

/**
 * @param {string[]} kinds
 * @param {number} wanted
 */
async function loadWaits(kinds, wanted) {
  const piles = await pilesOf(kinds);
  const found = await Promise.all(piles.map((pile) => oldestOf(pile, wanted)));
  const distinct = new Map(found.flat().map((wait) => [keyOf(wait), wait])); // A wait may move between pages.
  const waits = [...distinct.values()].sort((a, b) => a.createdAtMs - b.createdAtMs);
  return { waits: waits.slice(0, wanted), total: Math.max(sizeOf(piles), waits.length) };
}

/** @param {{title: string, kinds: string[], empty: string}} props */
function Section({ title, kinds, empty }) {
  const [wanted, setWanted] = useState(PAGE);
  const found = useLoad(() => loadWaits(kinds, wanted), [wanted], { events: EVENTS, keep: true });
  const { waits = [], total = 0 } = found.value ?? {};
  return html`<section class="inbox" aria-label=${title}>
    <h2>${title} ${total > 0 && html`<small>${count(total)}</small>`}</h2>
    <${LoadStatus} of=${found} />
    <${WaitList} waits=${waits} reload=${found.reload} namesSession>
      ${found.value && html`<p><small>${empty}</small></p>`}
    <//>
    ${total > wanted && html`<${Action} act=${() => setWanted(wanted + PAGE)}>Show more<//>`}
  </section>`;
}

export function Inbox() {
  return html`<${Header} title="Inbox" />
    <div class="scroll" role="region" tabindex="0" aria-label="Waits">
      <div class="column">
        <${Section} title="Needs an answer" kinds=${FOR_PEOPLE} empty="Nothing waits for you." />
        <${Section} title="Other waits" kinds=${FOR_OTHERS} empty="No turn waits for a time, a session or a client." />
      </div>
    </div>`;
}

export function InboxBadge() {
  const size = useLoad(() => pilesOf(FOR_PEOPLE).then(sizeOf), [], { events: EVENTS }).value;
  return size ? html`<span class="count">${count(size)}<span class="unseen"> waiting</span></span>` : null;
}
