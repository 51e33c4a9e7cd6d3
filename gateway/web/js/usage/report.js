// The answer of sessions.usage. A cost is always shown as its `costText`, which says when a price is unknown.

/**
 * @typedef {object} Totals
 * @property {number} input
 * @property {number} output
 * @property {number} cacheRead
 * @property {number} cacheWrite
 * @property {number} totalTokens
 * @property {number} totalCost
 * @property {string} costText
 * @property {number} missingCostEntries
 * @property {number} calls
 * @property {number} estimatedCalls
 */

/** @typedef {Totals & {date: string}} Day */
/** @typedef {{key: string, agentId: string, derivedTitle?: string, usage: Totals}} SessionUsage */

/**
 * @typedef {object} Aggregates
 * @property {number} sessionCount
 * @property {{provider?: string, model?: string, totals: Totals}[]} byModel
 * @property {{agentId: string, totals: Totals}[]} byAgent
 * @property {Day[]} costDaily Only the days that had a call.
 */

/**
 * @typedef {object} Report
 * @property {string} startDate
 * @property {string} endDate
 * @property {Totals & {missingCostByModel?: Record<string, number>}} totals
 * @property {Aggregates} aggregates
 * @property {SessionUsage[]} sessions
 */

const DAY_MS = 86_400_000;

/** The name of the model on days from before models were told apart. */
export const UNNAMED_MODEL = "Not recorded";

/**
 * Each day of the period, with its totals if it had a call.
 * @param {Report} report
 */
export function everyDay({ startDate, endDate, aggregates }) {
  const byDate = new Map(aggregates.costDaily.map((day) => [day.date, day]));
  const days = [];
  for (let at = Date.parse(startDate); at <= Date.parse(endDate); at += DAY_MS) {
    const [date] = new Date(at).toISOString().split("T");
    days.push({ date, totals: byDate.get(date) });
  }
  return days;
}
