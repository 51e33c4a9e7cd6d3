// The one socket. It logs in, reconnects by itself, and never gives up on a message that is not acknowledged.

const RETRY_MS = [200, 500, 1000, 2000];
const SILENT_MS = 75_000; // The gateway ticks every 30 s.

export const link = { state: "connecting", problem: "", hello: null, scopes: [] };

const listeners = new Map();
const waiting = new Map();
let socket, watchdog, retry, lastId = 0, failures = 0;

export function on(name, listener) {
  if (!listeners.has(name)) listeners.set(name, new Set());
  listeners.get(name).add(listener);
  return () => listeners.get(name).delete(listener);
}

export function emit(name, payload) {
  for (const listener of [...(listeners.get(name) ?? [])]) listener(payload);
}

export const isAdmin = () => link.scopes.includes("operator.admin");
export const mayWrite = () => isAdmin() || link.scopes.includes("operator.write");

// `crypto.randomUUID` exists only on HTTPS and localhost.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export function logIn(token) {
  if (token) localStorage.setItem("token", token.trim());
  clearTimeout(retry);
  drop();
  if (!localStorage.getItem("token")) return become("login");
  socket = new WebSocket(location.origin.replace(/^http/, "ws") + location.pathname);
  socket.onmessage = ({ data }) => receive(JSON.parse(data));
  socket.onclose = lost;
}

export function logOut() {
  localStorage.removeItem("token");
  sessionStorage.clear();
  location.reload();
}

export function call(method, params = {}) {
  return link.state === "open" ? request(method, params) : Promise.reject(offline());
}

// For a request with an idempotency key: it is sent again until it is taken or refused for good.
export async function insist(method, params) {
  for (;;) {
    try {
      return await call(method, params);
    } catch (error) {
      if (!error.retryable) throw error;
      await new Promise((resolve) => setTimeout(resolve, 300));
    }
  }
}

const offline = () => Object.assign(new Error("Not connected to the gateway."), { retryable: true, offline: true });

function request(method, params) {
  return new Promise((resolve, reject) => {
    waiting.set(String(++lastId), { resolve, reject });
    socket.send(JSON.stringify({ type: "req", id: String(lastId), method, params }));
  });
}

function receive(frame) {
  clearTimeout(watchdog);
  watchdog = setTimeout(lost, SILENT_MS);
  if (frame.event === "connect.challenge") return greet();
  if (frame.type === "event") return emit(frame.event, frame.payload);
  const waiter = waiting.get(frame.id);
  waiting.delete(frame.id);
  if (frame.ok) waiter?.resolve(frame.payload);
  else waiter?.reject(Object.assign(new Error(frame.error.message), frame.error));
}

async function greet() {
  try {
    link.hello = await request("connect", {
      minProtocol: 4,
      maxProtocol: 4,
      role: "operator",
      client: { id: "webchat-ui", version: "1", platform: "web", mode: "webchat" },
      scopes: ["operator.admin"],
      caps: ["session-scoped-events"],
      auth: { token: localStorage.getItem("token") ?? "" },
    });
  } catch (error) {
    if (error.offline) return;
    drop();
    localStorage.removeItem("token");
    return become("login", error.retryable ? error.message : "That token was not accepted.");
  }
  failures = 0;
  link.scopes = link.hello.auth.scopes;
  become("open");
  emit("open");
}

function lost() {
  drop();
  become("connecting");
  retry = setTimeout(logIn, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
}

function drop() {
  clearTimeout(watchdog);
  if (socket) socket.onmessage = socket.onclose = null;
  socket?.close();
  for (const waiter of waiting.values()) waiter.reject(offline());
  waiting.clear();
}

function become(state, problem = "") {
  Object.assign(link, { state, problem });
  emit("link");
}
