// Showing what the gateway knows. A screen asks again instead of guessing what an event or an action has changed.

import { isOffline } from "../core/connection.js";
import { isOpen, on } from "../core/store.js";
import { reasonOf } from "./format.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "./html.js";

const EVENT_GAP_MS = 250; // A busy gateway sends hundreds of events a second.

/**
 * @typedef {object} LoadOptions
 * @property {string[]} [events] The gateway's events that make the value stale.
 * @property {(payload: any) => boolean} [when] Which of those events matter.
 * @property {number} [everyMs] For a value that has no event. A hidden tab does not poll.
 * @property {boolean} [keep] Show the old value while that of new inputs loads, as when paging.
 */

/**
 * Runs `work` one at a time. The promise of a call is that of a run which begins after it.
 * @param {() => Promise<void>} work
 */
export function oneAtATime(work) {
  let last = Promise.resolve();
  let isQueued = false;
  function begin() {
    isQueued = false;
    return work();
  }
  return () => {
    if (!isQueued) last = last.then(begin, begin);
    isQueued = true;
    return last;
  };
}

/**
 * Calls `reload` whenever the value may have become stale.
 * @param {() => void} reload
 * @param {() => LoadOptions} options
 */
function watch(reload, options) {
  const { events = [], everyMs } = options();
  let timer = 0;
  /** @param {unknown} payload */
  function hear(payload) {
    if (timer || options().when?.(payload) === false) return;
    timer = setTimeout(() => {
      timer = 0;
      reload();
    }, EVENT_GAP_MS);
  }
  function poll() {
    if (everyMs && !document.hidden) reload();
  }
  const stops = [on("open", reload), ...events.map((name) => on(name, hear))];
  const poller = everyMs && setInterval(poll, everyMs);
  document.addEventListener("visibilitychange", poll);
  return () => {
    stops.forEach((stop) => stop());
    clearTimeout(timer);
    clearInterval(poller);
    document.removeEventListener("visibilitychange", poll);
  };
}

/**
 * The result of `load`, loaded again when `inputs` change and after a reconnection. An answer to earlier inputs is
 * dropped. `value` is null until the first answer. A failure leaves it as it was, and sets `problem`.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} inputs
 * @param {LoadOptions} options
 * @returns {{value: T | null, problem: string, reload: () => Promise<void>}}
 */
export function useLoad(load, inputs, options = {}) {
  const [, setVersion] = useState(0);
  const latest = useRef({ options, value: /** @type {T | null} */ (null) });
  latest.current.options = options;

  const query = useMemo(() => {
    const value = options.keep ? latest.current.value : null;
    const made = { load, value, problem: "", isWanted: true, reload: oneAtATime(run) };
    async function run() {
      if (!made.isWanted || !isOpen()) return;
      try {
        made.value = await made.load();
        made.problem = "";
      } catch (error) {
        if (!isOffline(error)) made.problem = reasonOf(error);
      }
      if (made.isWanted) setVersion((version) => version + 1);
    }
    return made;
  }, inputs);
  query.load = load;
  latest.current.value = query.value;

  useLayoutEffect(() => {
    const stop = watch(query.reload, () => latest.current.options);
    query.reload();
    return () => {
      query.isWanted = false;
      stop();
    };
  }, [query]);
  return { value: query.value, problem: query.problem, reload: query.reload };
}

/**
 * Says that a value is loading or could not be loaded, so that neither looks like an empty list.
 * @param {{of: {value: unknown, problem: string, reload: () => unknown}}} props
 */
export function LoadStatus({ of: { value, problem, reload } }) {
  if (problem) {
    return html`<p class="bad" role="alert">${problem} <button class="link" onClick=${reload}>Try again</button></p>`;
  }
  return value === null ? html`<p><small>Loading…</small></p>` : null;
}
