// The gateway's health report, as docs/monitoring.md describes it.

import { isOpen } from "../core/store.js";
import { ago, count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Listed } from "../ui/listing.js";

/** @import { Tone } from "../ui/listing.js" */

/** @typedef {{node: string | null}} OnNode */
/** @typedef {OnNode & {level: "error" | "warning", kind: string, subject: string, message: string}} Problem */
/** @typedef {OnNode & {name: string, state: string}} McpServer */
/** @typedef {{address: string | null, answers: boolean, unready: string | null}} Node */

/**
 * @typedef {object} Account
 * @property {string} channel
 * @property {string} accountId
 * @property {string} state
 * @property {number | null} since
 * @property {number | null} lastInboundAt
 * @property {string | null} node
 */

/**
 * @typedef {object} Model
 * @property {string} provider
 * @property {string} model
 * @property {string} state
 * @property {number | null} failedAt
 * @property {string | null} node
 */

/**
 * @typedef {object} AgentHealth
 * @property {string} id
 * @property {string} state
 * @property {number} openInputs
 * @property {number} pendingReplies
 * @property {number} deadLetters
 * @property {string | null} node
 */

/**
 * @typedef {object} Report
 * @property {number} ts
 * @property {"ok" | "degraded" | "unready"} state
 * @property {Problem[]} problems
 * @property {Account[]} channels
 * @property {Model[]} models
 * @property {McpServer[]} mcpServers
 * @property {AgentHealth[]} agents
 * @property {Node[]} nodes
 */

/** @typedef {{title: string, state: string, facts?: unknown[], node?: string | null}} Line */

/** @type {Record<string, [string, Tone]>} */
const STATES = {
  ok: ["Working", "done"],
  connected: ["Connected", "done"],
  connecting: ["Connecting", "running"],
  unknown: ["Not called lately", ""],
  disconnected: ["Disconnected", "failed"],
  "not-sending": ["Not sending", "failed"],
  blocked: ["Blocked", "failed"],
  off: ["Off", "failed"],
  failing: ["Failing", "failed"],
  damaged: ["Damaged", "failed"],
  unavailable: ["Unavailable", "failed"],
  unready: ["Takes no input", "failed"],
  silent: ["Gives no report", "failed"],
};

/** @type {Record<string, string>} */
const SUBJECTS = {
  input: "Input",
  node: "Node",
  channel: "Chat account",
  model: "Model",
  mcp: "MCP server",
  config: "Config",
};

/**
 * @param {Report} report
 * @returns {[string, Tone]}
 */
function verdictOf({ state, problems }) {
  if (!isOpen()) return ["The gateway cannot be reached", ""];
  if (state === "unready") return ["The gateway takes no input", "failed"];
  const errors = problems.filter((one) => one.level === "error").length;
  if (errors) return [count(errors, "problem"), "failed"];
  if (problems.length) return [count(problems.length, "warning"), "running"];
  return ["No problems", "done"];
}

/** @param {{report: Report}} props */
export function Verdict({ report }) {
  const [text, tone] = verdictOf(report);
  return html`<div class="banner">
    <b role="status"><span class="dot ${tone}"></span>${text}</b>
    <small>Checked at ${new Date(report.ts).toLocaleTimeString()}</small>
  </div>`;
}

/** @param {{problems: Problem[]}} props */
function Problems({ problems }) {
  if (!problems.length) return null;
  const items = problems.map(({ level, kind, subject, message, node }) => {
    const label = level === "error" ? "Problem" : "Warning";
    const title = `${label}: ${SUBJECTS[kind] ?? "Agent"} ${subject}`;
    const facts = [message, node && `On ${node}`];
    return html`<${Listed} title=${title} tone=${level === "error" ? "failed" : "running"} facts=${facts} />`;
  });
  return html`<h2 class="heading">Needs attention</h2>
    <ul class="listing" aria-label="Needs attention">${items}</ul>`;
}

/** @param {{title: string, lines: Line[], none?: string}} props */
function Part({ title, lines, none }) {
  if (!lines.length && !none) return null;
  const items = lines.map(({ title, state, facts = [], node }) => {
    const [text, tone] = STATES[state] ?? [state, ""];
    return html`<${Listed} title=${title} tone=${tone} facts=${[text, ...facts, node && `On ${node}`]} />`;
  });
  return html`<section>
    <h2 class="heading">${title}</h2>
    ${lines.length ? html`<ul class="listing" aria-label=${title}>${items}</ul>` : html`<p><small>${none}</small></p>`}
  </section>`;
}

/** @param {Account} account */
function accountLine({ channel, accountId, state, since, lastInboundAt, node }) {
  const facts = [since && `Began ${ago(since)}`, lastInboundAt && `Last message ${ago(lastInboundAt)}`];
  return { title: `${channel}/${accountId}`, state, facts, node };
}

/** @param {Model} model */
function modelLine({ provider, model, state, failedAt, node }) {
  return { title: `${provider}/${model}`, state, facts: [failedAt && `Last call failed ${ago(failedAt)}`], node };
}

/** @param {McpServer} server */
const serverLine = ({ name, state, node }) => ({ title: name, state, node });

/** @param {AgentHealth} agent */
function agentLine({ id, state, openInputs, pendingReplies, deadLetters, node }) {
  const facts = [
    openInputs && `${count(openInputs, "message")} to answer`,
    pendingReplies && `${count(pendingReplies, "message")} to deliver`,
    deadLetters && count(deadLetters, "dead letter"),
  ];
  return { title: id, state, facts, node };
}

/** @param {Node} node */
function nodeLine({ address, answers, unready }) {
  const title = address ?? "";
  if (!answers) return { title, state: "silent" };
  return { title, state: unready ? "unready" : "ok" };
}

/** @param {{report: Report}} props */
export function Health({ report }) {
  const nodes = report.nodes.filter((node) => node.address); // A gateway that is in no cluster has none.
  return html`<${Problems} problems=${report.problems} />
    <${Part} title="Chat accounts" lines=${report.channels.map(accountLine)}
      none="None is configured. To add one, run: trioclaw onboard" />
    <div class="health-parts">
      <${Part} title="Models" lines=${report.models.map(modelLine)} />
      <${Part} title="Agents" lines=${report.agents.map(agentLine)} />
      <${Part} title="MCP servers" lines=${report.mcpServers.map(serverLine)} />
      <${Part} title="Nodes" lines=${nodes.map(nodeLine)} />
    </div>`;
}
