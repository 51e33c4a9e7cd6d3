// All that the page knows belongs to one login: its connection, and the parts that screens define.
// When the login ends the store is dropped whole, so no module may keep such state in a variable of its own.

import { useLayoutEffect, useState } from "../../vendor/hooks.js";
import { Connection } from "./connection.js";

/** @import { Hello, Scope } from "./protocol.js" */

/**
 * @typedef {object} Store
 * @property {string} loginId
 * @property {Connection} connection
 * @property {Map<object, any>} parts
 */

/**
 * What a part is made with. Its listeners on `connection` end with the login.
 * @typedef {object} PartContext
 * @property {string} loginId
 * @property {Connection} connection
 * @property {() => void} changed Draws the components that use the part again.
 */

/** @type {Store | null} */
let store = null;

/**
 * @param {string} loginId
 * @param {string} token
 */
export function openStore(loginId, token) {
  dropStore();
  store = { loginId, connection: new Connection(token), parts: new Map() };
  return store.connection;
}

export function dropStore() {
  store?.connection.close();
  store = null;
}

function current() {
  if (!store) throw new Error("Nobody is logged in.");
  return store;
}

/** Lets components follow a value that lives outside them. */
export class Signal {
  /** @type {Set<() => void>} */
  #watchers = new Set();

  changed = () => {
    for (const watcher of this.#watchers) watcher();
  };

  /** A hook: the component is drawn again at each change. */
  use() {
    const [, setVersion] = useState(0);
    useLayoutEffect(() => {
      const watcher = () => setVersion((version) => version + 1);
      this.#watchers.add(watcher);
      return () => void this.#watchers.delete(watcher);
    }, [this]);
  }
}

/**
 * Defines a part of the store. Each login makes its own on first use.
 * @template T
 * @param {(context: PartContext) => T} create
 */
export function definePart(create) {
  const signal = new Signal();

  /** @returns {T} */
  function get() {
    const { loginId, connection, parts } = current();
    if (!parts.has(signal)) parts.set(signal, create({ loginId, connection, changed: signal.changed }));
    return parts.get(signal);
  }

  /** A hook: like `get`, and the component is drawn again when the part changes. */
  function use() {
    signal.use();
    return get();
  }

  return { get, use, changed: signal.changed };
}

/**
 * Rejects with a `GatewayError`. After the login has ended, as in a component's cleanup, it never settles.
 * @param {string} method
 * @param {object} [params]
 * @returns {Promise<any>}
 */
export const call = (method, params) => store?.connection.call(method, params) ?? new Promise(() => {});

/** @type {Connection["on"]} */
export const on = (name, listener) => store?.connection.on(name, listener) ?? (() => {});

export const isOpen = () => store?.connection.isOpen ?? false;

export const isLoggedIn = () => Boolean(store?.connection.hello);

export const sessionDefaults = () => /** @type {Hello} */ (current().connection.hello).snapshot.sessionDefaults;

/** @param {Scope} scope */
export function may(scope) {
  const held = store?.connection.hello?.auth.scopes ?? [];
  if (held.includes("operator.admin") || held.includes(`operator.${scope}`)) return true;
  return scope === "read" && held.includes("operator.write");
}
