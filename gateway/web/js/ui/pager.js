// Lists that the gateway gives a page at a time.

import { call } from "../core/store.js";
import { count } from "./format.js";
import { html } from "./html.js";

/** @typedef {{offset: number, limit: number, total: number}} Page */

/**
 * The method's answer, as a `Page`. If the list has become too short for `offset`, it is the last page.
 * @param {string} method
 * @param {{offset: number, limit: number, [name: string]: unknown}} params
 * @returns {Promise<any>}
 */
export async function loadPage(method, params) {
  const { offset, limit } = params;
  const answer = await call(method, params);
  const total = answer.totalCount ?? answer.total;
  if (offset === 0 || offset < total) return { ...answer, offset, limit, total };
  const last = Math.max(0, Math.ceil(total / limit) - 1) * limit;
  return loadPage(method, { ...params, offset: last });
}

/**
 * Says which rows are shown, and leads to the pages on either side. Without a `total`, give `hasMore`.
 * @param {object} props
 * @param {number} props.offset
 * @param {number} props.shown How many rows this page has.
 * @param {number} [props.total]
 * @param {boolean} [props.hasMore]
 * @param {string} [props.of] What is paged, where a screen has several lists.
 * @param {(direction: -1 | 1) => void} props.onTurn
 */
export function Pager({ offset, shown, total, hasMore = offset + shown < (total ?? 0), of, onTurn }) {
  const range = `${count(offset + 1)}–${count(offset + shown)}`;
  const ofTotal = total === undefined ? "" : ` of ${count(total)}`;
  const suffix = of ? ` of ${of}` : "";
  const hasEarlier = offset > 0;
  return html`<span class="pager push">
    <small aria-live="polite">${shown > 0 ? range + ofTotal : "None"}</small>
    <button aria-label="Previous page${suffix}" aria-disabled=${!hasEarlier} onClick=${() => hasEarlier && onTurn(-1)}>‹</button>
    <button aria-label="Next page${suffix}" aria-disabled=${!hasMore} onClick=${() => hasMore && onTurn(1)}>›</button>
  </span>`;
}

/** @typedef {{page: Page, of?: string, onOffset: (offset: number) => void}} PagesProps */

/**
 * The pager of a `Page`, for a toolbar.
 * @param {PagesProps} props
 */
export function Pages({ page: { offset, limit, total }, of, onOffset }) {
  const shown = Math.min(limit, total - offset);
  /** @param {number} direction */
  const turn = (direction) => onOffset(Math.max(0, offset + direction * limit));
  return html`<${Pager} ...${{ offset, shown, total, of }} onTurn=${turn} />`;
}

/**
 * The same on a line of its own, which a list of one page does without.
 * @param {PagesProps} props
 */
export function PagesLine(props) {
  if (props.page.total <= props.page.limit) return null;
  return html`<div class="toolbar"><${Pages} ...${props} /></div>`;
}
