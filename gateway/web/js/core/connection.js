// A socket to the gateway for one token. It logs in, and reconnects until it is closed or the token is refused.

/** @import { Hello } from "./protocol.js" */

const RETRY_MS = [200, 500, 1000, 2000];
const SILENT_MS = 75_000; // The gateway ticks every 30 s.

export class GatewayError extends Error {
  /** @param {{message: string, code: string, retryable?: boolean, details?: any}} error */
  constructor({ message, code, retryable = false, details }) {
    super(message);
    this.code = code;
    this.retryable = retryable;
    this.details = details;
  }
}

/** @param {unknown} error */
export const isOffline = (error) => error instanceof GatewayError && error.code === "OFFLINE";

/** @param {string} message */
const offline = (message) => new GatewayError({ message, code: "OFFLINE", retryable: true });

/**
 * Besides the gateway's events it has four of its own: `open` after each login, `lost` when the socket goes,
 * `revoked` when the token is no good, and `refused` when a first login fails for another reason.
 * The last two carry the reason.
 */
export class Connection {
  isOpen = false;
  /** @type {Hello | null} */
  hello = null;

  #token;
  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {Map<string, Set<(payload: any) => void>>} */
  #listeners = new Map();
  /** @type {Map<string, {resolve: (payload: any) => void, reject: (error: Error) => void}>} */
  #requests = new Map();
  #lastId = 0;
  #failures = 0;
  #timer = 0;
  #isClosed = false;

  /** @param {string} token */
  constructor(token) {
    this.#token = token;
    this.#connect();
  }

  /**
   * @param {string} name
   * @param {(payload: any) => void} listener
   * @returns {() => void} Stops listening.
   */
  on(name, listener) {
    const listeners = this.#listeners.get(name) ?? new Set();
    this.#listeners.set(name, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<any>}
   */
  call(method, params = {}) {
    if (this.#isClosed) return new Promise(() => {});
    if (!this.isOpen) return Promise.reject(offline("Not connected to the gateway. Try again when it is back."));
    return this.#request(method, params);
  }

  /** From now on no request settles, so that work begun under this token cannot go on under the next. */
  close() {
    this.#isClosed = true;
    this.#listeners.clear();
    this.#requests.clear();
    this.#hangUp();
  }

  #connect() {
    this.#socket = new WebSocket(location.origin.replace(/^http/, "ws") + location.pathname);
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = ({ reason }) => {
      if (reason === "token revoked") this.#emit("revoked", "Your token was revoked.");
      else this.#reconnect();
    };
    this.#after(SILENT_MS, () => this.#reconnect());
  }

  #reconnect() {
    this.#hangUp();
    const delay = RETRY_MS[Math.min(this.#failures, RETRY_MS.length - 1)];
    this.#failures += 1;
    this.#after(delay, () => this.#connect());
    this.#emit("lost");
  }

  #hangUp() {
    this.isOpen = false;
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onmessage = null;
      this.#socket.onclose = null;
      this.#socket.close();
    }
    for (const request of this.#requests.values()) {
      request.reject(offline("The connection was lost before the gateway answered."));
    }
    this.#requests.clear();
  }

  /**
   * @param {number} delayMs
   * @param {() => void} act
   */
  #after(delayMs, act) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(act, delayMs);
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  #request(method, params) {
    this.#lastId += 1;
    const id = String(this.#lastId);
    return new Promise((resolve, reject) => {
      this.#requests.set(id, { resolve, reject });
      this.#socket?.send(JSON.stringify({ type: "req", id, method, params }));
    });
  }

  /** @param {any} frame */
  #receive(frame) {
    this.#after(SILENT_MS, () => this.#reconnect());
    if (frame.event === "connect.challenge") {
      this.#logIn();
    } else if (frame.type === "event") {
      this.#emit(frame.event, frame.payload);
    } else {
      const request = this.#requests.get(frame.id);
      this.#requests.delete(frame.id);
      if (frame.ok) request?.resolve(frame.payload);
      else request?.reject(new GatewayError(frame.error));
    }
  }

  async #logIn() {
    try {
      this.hello = await this.#request("connect", {
        minProtocol: 4,
        maxProtocol: 4,
        role: "operator",
        client: { id: "webchat-ui", version: "1", platform: "web", mode: "webchat" },
        scopes: ["operator.admin"], // The gateway grants as much of it as the token has.
        caps: ["session-scoped-events"],
        auth: { token: this.#token },
      });
    } catch (error) {
      this.#hearRefusal(/** @type {GatewayError} */ (error));
      return;
    }
    this.#failures = 0;
    this.isOpen = true;
    this.#emit("open");
  }

  /** @param {GatewayError} error */
  #hearRefusal(error) {
    if (isOffline(error)) return;
    if (error.details?.code === "AUTH_TOKEN_MISMATCH") this.#emit("revoked", "That token was not accepted.");
    else if (this.hello) this.#reconnect(); // Such as a lockout, which passes.
    else this.#emit("refused", error.message);
  }

  /**
   * @param {string} name
   * @param {unknown} [payload]
   */
  #emit(name, payload) {
    for (const listener of [...(this.#listeners.get(name) ?? [])]) listener(payload);
  }
}
