// Addresses. The fragment names the screen: #/<name>/<part>/<part>?<query>

/** @typedef {{name: string, parts: string[], query: URLSearchParams}} Place */

/** @returns {Place} */
export function currentPlace() {
  const [path, ...query] = location.hash.slice(2).split("?");
  try {
    const [name, ...parts] = path.split("/").map(decodeURIComponent);
    return { name, parts, query: new URLSearchParams(query.join("?")) };
  } catch {
    return { name: "", parts: [], query: new URLSearchParams() }; // A broken percent escape.
  }
}

/**
 * @param {string} agentId
 * @param {string} sessionKey
 * @param {Record<string, string | number>} query
 */
export function chatUrl(agentId, sessionKey, query = {}) {
  const key = encodeURIComponent(sessionKey).replaceAll("%3A", ":");
  const path = `#/chat/${encodeURIComponent(agentId)}/${key}`;
  const search = new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]));
  return search.size ? `${path}?${search}` : path;
}

/** The token of a login link. It is taken out of the address bar, and of the history, at once. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  return token?.trim() ?? null;
}
