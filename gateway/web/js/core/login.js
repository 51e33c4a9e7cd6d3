// Who is logged in, in this tab and in the browser's other tabs.
//
// A tab's sessionStorage has its own `token`, so that it never comes back as another tab's. It is empty once that
// login has ended. localStorage has only the latest `token`, which a new tab starts with, and a mark `login:<id>` for
// each login. A login ends in every tab when its mark is removed. What it had not sent goes with it.

import { dropStore, openStore, Signal } from "./store.js";
import { removeUnsent, storedUnsent } from "./unsent-storage.js";

const MARK = "login:";

/** `id` is empty while nobody is logged in, and `problem` may then say why. */
export const login = { id: "", problem: "", signal: new Signal() };

/**
 * The same in every tab, and too short to give the token away. It is FNV-1a, since plain HTTP has no `crypto.subtle`.
 * @param {string} token
 */
function idOf(token) {
  let hash = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(token)) hash = Math.imul(hash ^ byte, 0x01000193);
  return (hash >>> 0).toString(16);
}

/** @param {string} id */
const hasEnded = (id) => localStorage.getItem(MARK + id) === null;

/** @param {string} token */
export function logIn(token) {
  localStorage.setItem(MARK + idOf(token), "open");
  localStorage.setItem("token", token);
  if (idOf(token) !== login.id) enter(token);
}

/** Logs out every tab, whichever token it has. */
export function logOut() {
  localStorage.removeItem("token");
  for (const name of Object.keys(localStorage)) {
    if (name.startsWith(MARK)) localStorage.removeItem(name);
  }
  leave("");
}

/**
 * Starts the page with the token of its link, or else with the login that the tab had, or else with the latest.
 * @param {string | null} linkToken
 */
export function resume(linkToken) {
  addEventListener("storage", leaveIfEnded);
  addEventListener("pageshow", leaveIfEnded); // A page in the back-forward cache misses storage events.
  const own = sessionStorage.getItem("token");
  const latest = localStorage.getItem("token");
  if (linkToken) logIn(linkToken);
  else if (own && !hasEnded(idOf(own))) enter(own);
  else if (own === null && latest) logIn(latest);
  else leave("");
  if (login.id) discardOrphans();
}

/** @param {string} token */
function enter(token) {
  const id = idOf(token);
  if (sessionStorage.getItem("token") !== token) sessionStorage.clear();
  sessionStorage.setItem("token", token);
  const connection = openStore(id, token);
  connection.on("open", login.signal.changed);
  connection.on("lost", login.signal.changed);
  // The token may still be good, as in a lockout, so the tab keeps it and its drafts for the next try.
  connection.on("refused", (problem) => {
    dropStore();
    show("", problem);
  });
  connection.on("revoked", (problem) => {
    if (localStorage.getItem("token") === token) localStorage.removeItem("token");
    localStorage.removeItem(MARK + id);
    leave(problem);
  });
  show(id, "");
}

/** @param {string} problem */
function leave(problem) {
  const hadLogin = sessionStorage.getItem("token") !== null;
  dropStore();
  sessionStorage.clear();
  if (hadLogin) sessionStorage.setItem("token", "");
  show("", problem);
  discardOrphans().then((discarded) => {
    if (!discarded || login.id) return;
    const loss = discarded === 1 ? "1 unsent message was" : `${discarded} unsent messages were`;
    show("", `${problem} ${loss} discarded.`);
  });
}

/** Removes the unsent messages of logins that have ended, and says how many there were. */
async function discardOrphans() {
  const orphans = (await storedUnsent()).filter((message) => hasEnded(message.loginId));
  await Promise.all(orphans.map(removeUnsent));
  return orphans.length;
}

function leaveIfEnded() {
  const own = sessionStorage.getItem("token");
  if (own && hasEnded(idOf(own))) leave("You were logged out.");
}

/**
 * @param {string} id
 * @param {string} problem
 */
function show(id, problem) {
  Object.assign(login, { id, problem });
  login.signal.changed();
}
