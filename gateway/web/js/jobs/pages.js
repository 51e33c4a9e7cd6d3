// Paging through an answer of cron.list or cron.runs.

import { html, useEffect } from "../ui/html.js";
import { Pager, offsetWithin } from "../ui/pager.js";

/** @typedef {{total: number, offset: number, limit: number, hasMore: boolean}} Paging */

/** @param {{of: Paging, onOffset: (offset: number) => void}} props */
export function Pages({ of: { total, offset, limit, hasMore }, onOffset }) {
  const within = offsetWithin(offset, total, limit);
  useEffect(() => {
    if (within !== offset) onOffset(within);
  }, [within, offset]);
  if (offset === 0 && !hasMore) return null;

  /** @param {number} direction */
  const turn = (direction) => onOffset(Math.max(0, offset + direction * limit));
  return html`<div class="toolbar">
    <${Pager} offset=${offset} shown=${Math.min(limit, total - offset)} total=${total} onTurn=${turn} />
  </div>`;
}
