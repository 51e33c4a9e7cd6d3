import { count } from "./format.js";
import { html } from "./html.js";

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

/**
 * `offset`, or that of the last page if the list has since become too short for it.
 * @param {number} offset
 * @param {number} total
 * @param {number} size
 */
export function offsetWithin(offset, total, size) {
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  return Math.min(offset, last);
}
