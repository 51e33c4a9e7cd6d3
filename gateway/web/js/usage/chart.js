// A bar for each day. The pointer or the arrow keys pick a day, whose figures are then written out.

import { dayName } from "../ui/dates.js";
import { count } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { everyDay } from "./report.js";

/** @import { EventOn } from "../ui/html.js" */
/** @import { Report, Totals } from "./report.js" */

/** @typedef {{date: string, totals?: Totals}} ChartDay */

/** @param {ChartDay} day */
function dayText({ date, totals }) {
  if (!totals) return `${dayName(date)}: no calls`;
  return `${dayName(date)}: cost ${totals.costText}, ${count(totals.totalTokens, "token")}`;
}

/**
 * A round number at or above `most`, whose half is round too.
 * @param {number} most
 */
function topOfScale(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  const factor = [1, 2, 4, 6, 8].find((one) => one * power >= most) ?? 10;
  return factor * power;
}

/** @param {{top: number, isCost: boolean}} props */
function Scale({ top, isCost }) {
  const format = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });
  const marks = top ? [top, top / 2, 0] : [];
  return html`<div class="scale" aria-hidden="true">
    ${marks.map((mark) => html`<small>${isCost && "$"}${format.format(mark)}</small>`)}
  </div>`;
}

/** @param {{share: number, isUnsure: boolean, isPicked: boolean}} props */
function DayBar({ share, isUnsure, isPicked }) {
  return html`<div class="day ${isPicked ? "picked" : ""}">
    ${isUnsure && html`<span class="unpriced"></span>`}
    ${share > 0 && html`<span class="known" style=${{ height: `${share * 100}%` }}></span>`}
  </div>`;
}

/** @param {{report: Report, isCost: boolean}} props */
export function DayChart({ report, isCost }) {
  const [pickedDate, setPickedDate] = useState("");
  const days = everyDay(report);
  const found = days.findIndex((day) => day.date === pickedDate);
  const picked = found < 0 ? days.length - 1 : found;

  const values = days.map(({ totals }) => (isCost ? totals?.totalCost : totals?.totalTokens) ?? 0);
  const most = Math.max(...values);
  const top = most && topOfScale(most);
  const bars = days.map(({ date, totals }, index) => {
    const isUnsure = isCost && Boolean(totals?.missingCostEntries);
    const share = top && values[index] / top;
    return html`<${DayBar} key=${date} share=${share} isUnsure=${isUnsure} isPicked=${index === picked} />`;
  });

  /** @param {number} index */
  const pick = (index) => setPickedDate(days[index]?.date ?? pickedDate);
  /** @param {PointerEvent & EventOn<HTMLElement>} event */
  function point({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    pick(Math.floor(((clientX - left) / width) * days.length));
  }
  /** @param {EventOn} event */
  const slide = (event) => pick(event.currentTarget.valueAsNumber);

  return html`<div class="day-chart">
    <p class="readout">${dayText(days[picked])}</p>
    <${Scale} top=${top} isCost=${isCost} />
    <div class="plot" onPointerMove=${point} onPointerDown=${point}>
      ${bars}
      <input type="range" aria-label="Day of the chart" aria-valuetext=${dayText(days[picked])} min="0"
        max=${days.length - 1} value=${picked} onInput=${slide} />
    </div>
    <div class="axis"><small>${dayName(report.startDate)}</small><small>${dayName(report.endDate)}</small></div>
    ${isCost && report.totals.missingCostEntries > 0 && html`<small class="legend">
      <span class="unpriced"></span>Some prices are unknown, so the day may have cost more.
    </small>`}
  </div>`;
}
