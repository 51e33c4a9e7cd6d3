// Unsent messages in IndexedDB, where pictures and files fit, so that they outlive the page.
// A browser may refuse the storage. Sending works without it, so nothing here rejects.

const TABLE = "unsent";

/** @typedef {{idempotencyKey: string, loginId: string}} Stored */

/** @type {Promise<IDBDatabase> | undefined} */
let database;

function open() {
  database ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("trioclaw", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(TABLE, { keyPath: "idempotencyKey" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
  return database;
}

/**
 * One request in a transaction of its own. They take effect in the order made. Null if it failed.
 * @template T
 * @param {(table: IDBObjectStore) => IDBRequest<T>} ask
 * @returns {Promise<T | null>}
 */
async function transact(ask) {
  try {
    const transaction = (await open()).transaction(TABLE, "readwrite");
    const request = ask(transaction.objectStore(TABLE));
    transaction.commit(); // At once: the page may be about to close.
    return await new Promise((resolve) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => resolve(null);
    });
  } catch {
    return null;
  }
}

/**
 * @param {Stored} message
 * @returns {Promise<boolean>} Whether it is stored.
 */
export const storeUnsent = async (message) => (await transact((table) => table.put(message))) !== null;

/** @param {Stored} message */
export const removeUnsent = (message) => transact((table) => table.delete(message.idempotencyKey));

/** @returns {Promise<Stored[]>} Those of every login. */
export const storedUnsent = async () => (await transact((table) => table.getAll())) ?? [];
