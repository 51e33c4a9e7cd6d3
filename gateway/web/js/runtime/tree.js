// The agents and their sessions, in the gateway's order: the exhausted, the running, and then those that wait.

import { chatUrl } from "../core/place.js";
import { count, span } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { useHold, useStillRows } from "../ui/still.js";

/** @import { RuntimeState } from "./runtime.js" */

/**
 * @typedef {object} LiveSession
 * @property {string} key
 * @property {string} state
 * @property {string} stateText
 * @property {boolean} running
 * @property {number} waiting
 * @property {string} exhausted
 * @property {{startedAt: number, crashes: number, attempts: number, attemptsLeft: number} | null} turn
 */

/**
 * @typedef {object} LiveAgent
 * @property {string} id
 * @property {boolean} ready
 * @property {boolean} storeAnswered
 * @property {number} liveSessions
 * @property {number} waitingInputs
 * @property {number} walPages
 * @property {boolean} cleanupDeferred
 * @property {Record<string, number>} states
 * @property {LiveSession[]} sessions
 */

const STATES = ["exhausted", "running", "stopping", "retrying", "parked", "queued"];
const AGENTS_AT_FIRST = 50;
const SESSIONS_MAX = 600;

/** @param {LiveSession} session */
function dotOf(session) {
  if (session.exhausted) return "failed";
  return session.running ? "running" : "paused";
}

/** @param {{agentId: string, session: LiveSession, gone: boolean}} props */
function Session({ agentId, session, gone }) {
  const { turn, exhausted, running, waiting, stateText } = session;
  const facts = [
    exhausted ? `${stateText}: ${exhausted}` : stateText,
    running && turn && `turn for ${span(Date.now() - turn.startedAt)}`,
    waiting && `${count(waiting, "message")} ${exhausted ? "held" : "waiting"}`,
    turn && `budget ${turn.attemptsLeft} of ${turn.attempts}`,
    turn?.crashes && `crashed ${count(turn.crashes, "time")}`,
  ];
  return html`<li class="live ${gone ? "gone" : ""}">
    <span class="dot ${gone ? "" : dotOf(session)}"></span>
    <a href=${chatUrl(agentId, session.key)}>${session.key}</a>${" "}
    <small>${gone ? "no longer listed" : facts.filter(Boolean).join(" · ")}</small>
  </li>`;
}

/**
 * The sessions that the gateway counts and does not name, as in "5 queued".
 * @param {LiveAgent} agent
 */
function unlisted({ states, sessions }) {
  return STATES.flatMap((state) => {
    const rest = states[state] - sessions.filter((session) => session.state === state).length;
    return rest > 0 ? [`${count(rest)} ${state}`] : [];
  });
}

/** @param {{agent: LiveAgent, isHeld: boolean}} props */
function Agent({ agent, isHeld }) {
  const sessions = useStillRows(agent.sessions, (session) => session.key, isHeld).slice(0, SESSIONS_MAX);
  const busy = STATES.filter((state) => agent.states[state] > 0);
  const facts = [
    !agent.ready && "not taking input",
    count(agent.liveSessions, "live session"),
    ...busy.map((state) => `${count(agent.states[state])} ${state}`),
    agent.waitingInputs > 0 && `${count(agent.waitingInputs, "message")} waiting`,
  ];
  const others = unlisted(agent);
  return html`<li>
    <span class="dot ${agent.ready ? "done" : "failed"}"></span>
    <b>Agent ${agent.id}</b> <small>${facts.filter(Boolean).join(" · ")}</small>
    <ul>
      ${!agent.storeAnswered && html`<li class="bad">Its store did not answer, so exhausted sessions may be missing.</li>`}
      ${sessions.map(({ key, row, gone }) => html`<${Session} key=${key} agentId=${agent.id} session=${row} gone=${gone} />`)}
      ${others.length > 0 && html`<li><small>Not listed: ${others.join(", ")}</small></li>`}
      ${agent.ready && html`
        <li>Writer <small>${count(agent.walPages, "WAL page")}</small></li>
        <li>Maintenance <small>checkpoint gate ${agent.cleanupDeferred ? "shut" : "open"}</small></li>`}
    </ul>
  </li>`;
}

/** @param {{state: RuntimeState}} props */
export function Tree({ state }) {
  const [showsAll, setShowsAll] = useState(false);
  const { isHeld, props } = useHold();
  const agents = useStillRows(state.agents, (agent) => agent.id, isHeld);
  const shown = showsAll ? agents : agents.slice(0, AGENTS_AT_FIRST);
  return html`<section class="card">
    <h2>Supervision tree</h2>
    <div class="branches" role="group" aria-label="Agents and their sessions" tabindex="0">
      <ul class="tree" ...${props}><li>
        <b>Host</b> <small>${count(state.agents.length, "agent")} · ${count(state.connections, "connection")}</small>
        <ul>${shown.map(({ key, row }) => html`<${Agent} key=${key} agent=${row} isHeld=${isHeld} />`)}</ul>
      </li></ul>
      ${shown.length < agents.length &&
      html`<button class="link" onClick=${() => setShowsAll(true)}>Show all ${count(agents.length, "agent")}</button>`}
    </div>
  </section>`;
}
