// From a job to the values of its form, and from those to the fields of cron.add and cron.update.

import { UNITS_MS, inUnits } from "./job.js";

/** @import { Job } from "./job.js" */

/** @typedef {ReturnType<typeof emptyForm>} Form */

export const NO_CHAT = "";
export const AUTHORS_CONVERSATION = "author";
export const OTHER_SESSION = "session";

/** @param {string} agentId */
export function emptyForm(agentId) {
  return {
    agentId,
    name: "",
    message: "",
    kind: "every",
    amount: "1",
    unit: "day",
    expr: "",
    tz: Intl.DateTimeFormat().resolvedOptions().timeZone,
    at: "",
    account: NO_CHAT, // Or such as "telegram/default".
    to: "",
    target: "isolated",
    sessionKey: "",
    model: "",
    thinking: "",
    timeoutSeconds: "",
    missed: "once",
  };
}

/**
 * As an input of the type datetime-local takes it.
 * @param {string} time
 */
function onLocalClock(time) {
  const date = new Date(time);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * UNITS_MS.minute);
  return shifted.toISOString().slice(0, "2030-01-31T09:00".length);
}

/** @param {Job["delivery"]} delivery */
function accountOf({ mode, channel, accountId }) {
  if (channel) return `${channel}/${accountId}`;
  return mode === "none" ? NO_CHAT : AUTHORS_CONVERSATION;
}

/**
 * @param {Job} job
 * @returns {Form}
 */
export function formOf({ agentId, name, schedule, payload, delivery, sessionTarget, missed }) {
  const empty = emptyForm(agentId);
  const { amount, unit } = inUnits(schedule.everyMs ?? UNITS_MS.day);
  const [target, ...key] = sessionTarget.split(":");
  return {
    agentId,
    name,
    message: payload.message,
    kind: schedule.kind,
    amount: String(amount),
    unit,
    expr: schedule.expr ?? "",
    tz: schedule.expr ? (schedule.tz ?? "") : empty.tz,
    at: schedule.at ? onLocalClock(schedule.at) : "",
    account: accountOf(delivery),
    to: delivery.to ?? "",
    target,
    sessionKey: key.join(":"),
    model: payload.model ?? "",
    thinking: payload.thinking ?? "",
    timeoutSeconds: String(payload.timeoutSeconds ?? ""),
    missed,
  };
}

/** @param {Form} form */
function scheduleOf({ kind, amount, unit, expr, tz, at }) {
  if (kind === "cron") return { kind, expr: expr.trim(), tz: tz.trim() || null };
  if (kind === "at") return { kind, at: new Date(at).toISOString() };
  const size = UNITS_MS[/** @type {keyof UNITS_MS} */ (unit)];
  return { kind, everyMs: Math.max(1, Math.round(Number(amount) * size)) };
}

/** @param {Form} form */
function deliveryOf({ account, to }) {
  if (account === NO_CHAT) return { mode: "none" };
  if (account === AUTHORS_CONVERSATION) return { mode: "announce" };
  const [channel, accountId] = account.split("/");
  return { mode: "announce", channel, accountId, to: to.trim() };
}

/**
 * The parts that can change apart, by the words that name them to a reader.
 * @param {Form} form
 * @returns {Record<string, {payload?: object, [field: string]: unknown}>}
 */
function partsOf(form) {
  const sessionTarget = form.target === OTHER_SESSION ? `session:${form.sessionKey.trim()}` : form.target;
  return {
    name: { name: form.name.trim() },
    schedule: { schedule: scheduleOf(form) },
    chat: { delivery: deliveryOf(form) },
    session: { sessionTarget },
    "rule for missed runs": { missed: form.missed },
    message: { payload: { message: form.message } },
    model: { payload: { model: form.model || null } },
    "thinking level": { payload: { thinking: form.thinking || null } },
    "time limit": { payload: { timeoutSeconds: Number(form.timeoutSeconds) || null } },
  };
}

/**
 * @param {Form} before
 * @param {Form} after
 */
export function changedParts(before, after) {
  const old = partsOf(before);
  const changed = Object.entries(partsOf(after)).filter(([name, part]) => {
    return JSON.stringify(part) !== JSON.stringify(old[name]);
  });
  return changed.map(([name]) => name);
}

/**
 * @param {Form} form
 * @param {string[]} [names] The parts to include, if not all.
 */
export function fieldsOf(form, names) {
  const parts = partsOf(form);
  const chosen = (names ?? Object.keys(parts)).map((name) => parts[name]);
  const payload = Object.assign({}, ...chosen.map((part) => part.payload));
  return { ...Object.assign({}, ...chosen), payload };
}
