// Who is logged in, in this tab and in the browser's other tabs.
//
// localStorage has `login:<id>` with the token of each login, and `token`, the one that a new tab starts with.
// A tab's sessionStorage names its own login, so that it never comes back as another tab's.
// A login ends in every tab when its entry is removed. What it had not sent goes with it.

import { newId } from "./ids.js";
import { dropStore, openStore, Signal } from "./store.js";
import { removeUnsent, storedUnsent } from "./unsent-storage.js";

const PREFIX = "login:";

/** `id` is empty while nobody is logged in, and `problem` may then say why. */
export const login = { id: "", problem: "", signal: new Signal() };

function storedIds() {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX));
  return names.map((name) => name.slice(PREFIX.length));
}

/** @param {string} id */
const tokenOf = (id) => localStorage.getItem(PREFIX + id);

/** @param {string} token */
export function logIn(token) {
  const id = storedIds().find((one) => tokenOf(one) === token) ?? newId();
  localStorage.setItem(PREFIX + id, token);
  localStorage.setItem("token", token);
  if (id !== login.id) enter(id, token);
}

/** Logs out every tab, whichever token it has. */
export function logOut() {
  localStorage.removeItem("token");
  storedIds().forEach(forget);
  leave("");
}

/**
 * Starts the page with the token of its link, or else with the login that the tab had, or else with the latest.
 * @param {string | null} linkToken
 */
export function resume(linkToken) {
  addEventListener("storage", leaveIfForgotten);
  addEventListener("pageshow", leaveIfForgotten); // A page in the back-forward cache misses storage events.
  const ownId = sessionStorage.getItem("login");
  const token = ownId === null ? localStorage.getItem("token") : tokenOf(ownId);
  if (linkToken) logIn(linkToken);
  else if (token && ownId) enter(ownId, token);
  else if (token) logIn(token);
  else leave("");
  if (login.id) discardOrphans();
}

/**
 * @param {string} id
 * @param {string} token
 */
function enter(id, token) {
  if (sessionStorage.getItem("login") !== id) sessionStorage.clear();
  sessionStorage.setItem("login", id);
  const connection = openStore(id, token);
  connection.on("open", login.signal.changed);
  connection.on("lost", login.signal.changed);
  connection.on("refused", leave);
  connection.on("revoked", (problem) => {
    forget(id);
    leave(problem);
  });
  show(id, "");
}

/** @param {string} problem */
function leave(problem) {
  const ownId = sessionStorage.getItem("login");
  dropStore();
  sessionStorage.clear();
  if (ownId) sessionStorage.setItem("login", ownId);
  show("", problem);
  discardOrphans().then((discarded) => {
    if (!discarded || login.id) return;
    const loss = discarded === 1 ? "1 unsent message was" : `${discarded} unsent messages were`;
    show("", `${problem} ${loss} discarded.`);
  });
}

/** Removes the unsent messages of logins that have ended, and says how many there were. */
async function discardOrphans() {
  const orphans = (await storedUnsent()).filter((message) => tokenOf(message.loginId) === null);
  await Promise.all(orphans.map(removeUnsent));
  return orphans.length;
}

function leaveIfForgotten() {
  if (login.id && tokenOf(login.id) === null) leave("You were logged out.");
}

/** @param {string} id */
function forget(id) {
  if (localStorage.getItem("token") === tokenOf(id)) localStorage.removeItem("token");
  localStorage.removeItem(PREFIX + id);
}

/**
 * @param {string} id
 * @param {string} problem
 */
function show(id, problem) {
  Object.assign(login, { id, problem });
  login.signal.changed();
}
