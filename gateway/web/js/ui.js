// What the screens share. Text reaches the page only through these templates, which never make it markup.

import { h } from "../vendor/preact.js";
import { useEffect, useReducer, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";
import { emit, link, on } from "./gateway.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
export const html = htm.bind(h);

// Render again on these events.
export function useEvents(...names) {
  const [, again] = useReducer((count) => count + 1, 0);
  useEffect(() => {
    again(); // One may have come between the first render and now.
    const stops = names.map((name) => on(name, again));
    return () => stops.forEach((stop) => stop());
  }, []);
}

export function useNow(everyMs) {
  const [now, set] = useState(Date.now());
  useEffect(() => {
    const timer = setInterval(() => set(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return now;
}

// The result of `load`, fetched again when `inputs` change, after a reconnection, and every `everyMs`.
export function useLoaded(load, inputs, everyMs) {
  const [value, set] = useState(null);
  useEffect(() => {
    let current = true;
    const run = () => link.state === "open" && load().then((found) => current && set(found), complain);
    const timer = everyMs && setInterval(() => document.hidden || run(), everyMs);
    const stop = on("open", run);
    run();
    return () => {
      current = false;
      clearInterval(timer);
      stop();
    };
  }, inputs);
  return value;
}

export const toast = (text, undo) => emit("toast", { text, undo });
export const complain = (error) => toast(error.message);

export function chatUrl(agent, key, at = {}) {
  const query = new URLSearchParams(at).toString();
  return `#/chat/${encodeURIComponent(agent)}/${encodeURIComponent(key).replaceAll("%3A", ":")}${query && "?"}${query}`;
}

export function titleOf(row) {
  const rest = row.key.replace(/^agent:[^:]+:/, "");
  if (row.label) return row.label;
  if (row.isMain) return "Home";
  if (row.kind === "group") return rest;
  return row.derivedTitle ?? (rest.startsWith("dashboard:") ? "New thread" : rest);
}

export function span(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  return s < 86_400 ? `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min` : `${Math.floor(s / 86_400)} d`;
}

export const ago = (at) => (Date.now() - at < 60_000 ? "just now" : `${span(Date.now() - at).replace(/h .*/, "h")} ago`);
export const count = (number, noun) => number.toLocaleString("en") + (noun ? ` ${noun}${number === 1 ? "" : "s"}` : "");

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

export function Bar({ value, max, label }) {
  const share = Math.min(1, value / max);
  return html`<span class="bar" role="meter" aria-label=${label} title=${label} aria-valuenow=${Math.round(share * 100)}>
    <span class=${share > 0.85 ? "high" : ""} style=${{ width: `${share * 100}%` }}></span>
  </span>`;
}

const ICONS = {
  menu: "M4 6h16M4 12h16M4 18h16",
  plus: "M12 5v14M5 12h14",
  pin: "M9 4h6l-1 6 4 4H6l4-4zM12 14v7",
  archive: "M3 5h18v4H3zM5 9v10h14V9M10 13h4",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 3-3 4 4M15 9h.01",
  send: "M12 19V5M6 11l6-6 6 6",
  close: "M6 6l12 12M18 6L6 18",
  theme: "M20 14A8 8 0 0 1 10 4a8 8 0 1 0 10 10z",
  out: "M10 5H5v14h5M15 8l4 4-4 4M19 12H9",
};

export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

export const IconButton = ({ icon, label, ...more }) =>
  html`<button type="button" class="plain" aria-label=${label} title=${label} ...${more}><${Icon} name=${icon} /></button>`;

export const Header = ({ title, children }) => html`<header class="top">
  <${IconButton} icon="menu" label="Menu" id="menu" onClick=${() => emit("menu")} />
  <h1>${title}</h1>
  ${children}
</header>`;
