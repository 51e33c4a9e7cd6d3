// The fields of a job's form.

import { useAgents } from "../core/agents.js";
import { call } from "../core/store.js";
import { html, useId, useRef } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { AUTHORS_CONVERSATION, NO_CHAT, OTHER_SESSION } from "./form.js";
import { UNITS_MS } from "./job.js";

/** @import { EventOn } from "../ui/html.js" */
/** @import { Form } from "./form.js" */

/** @typedef {(name: keyof Form) => {value: string, onInput: (event: EventOn) => void}} Bind */
/** @typedef {{form: Form, bind: Bind}} Props */
/** @typedef {[value: string, text: string]} Option */

const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive"];

/** @param {string[]} values */
const asOptions = (values) => values.map((value) => /** @type {Option} */ ([value, value]));

/** @param {{label: string, hint?: string}} props */
function Field({ label, hint, ...more }) {
  const id = useId();
  return html`<div>
    <label>${label}<input aria-describedby=${hint && id} autocomplete="off" ...${more} /></label>
    ${hint && html`<small id=${id}>${hint}</small>`}
  </div>`;
}

/**
 * A value that is no longer on offer, such as a model that has left the config, stays a choice.
 * @param {{label: string, options: Option[], value: string}} props
 */
function Choice({ label, options, value, ...more }) {
  const id = useId();
  const isOffered = options.some(([offered]) => offered === value);
  const all = isOffered ? options : [...options, [value, value]];
  return html`<div class="choice">
    <label for=${id}>${label}</label>
    <select id=${id} value=${value} ...${more}>
      ${all.map(([one, text]) => html`<option key=${one} value=${one}>${text}</option>`)}
    </select>
  </div>`;
}

/** @param {{bind: Bind}} props */
export function AgentField({ bind }) {
  const agents = useAgents();
  if (agents.length < 2) return null;
  const options = agents.map(({ id, name }) => [id, name ?? id]);
  return html`<${Choice} label="Agent" options=${options} ...${bind("agentId")} />`;
}

/** @param {{bind: Bind}} props */
export function TaskFields({ bind }) {
  const id = useId();
  return html`<${Field} label="Name" maxlength="120" ...${bind("name")} />
    <div class="choice">
      <label for=${id}>Message</label>
      <textarea id=${id} rows="3" required ...${bind("message")} />
    </div>`;
}

/** @param {Props} props */
function TimeFields({ form, bind }) {
  if (form.kind === "at") {
    return html`<${Field} label="Time" hint="In this browser's time zone" type="datetime-local" max="9999-01-01T00:00"
      required ...${bind("at")} />`;
  }
  if (form.kind === "cron") {
    return html`<div class="pair" key="cron">
      <${Field} label="Cron expression" hint="Such as 0 9 * * MON-FRI" required ...${bind("expr")} />
      <${Field} label="Time zone" hint="Empty for the gateway's" ...${bind("tz")} />
    </div>`;
  }
  const units = Object.keys(UNITS_MS).map((unit) => [unit, `${unit}s`]);
  return html`<div class="pair" key="every">
    <${Field} label="Every" type="number" min="0" step="any" required ...${bind("amount")} />
    <${Choice} label="Unit" options=${units} ...${bind("unit")} />
  </div>`;
}

/** @param {Props} props */
export function ScheduleFields({ form, bind }) {
  const kinds = Object.entries({ every: "At an interval", cron: "By a cron expression", at: "Once" });
  return html`<${Choice} label="Schedule" options=${kinds} ...${bind("kind")} />
    <${TimeFields} form=${form} bind=${bind} />`;
}

async function loadAccounts() {
  /** @type {{channelAccounts: Record<string, {channel: string, accountId: string}[]>}} */
  const { channelAccounts } = await call("channels.status");
  return Object.values(channelAccounts).flatMap((all) => all.map((one) => `${one.channel}/${one.accountId}`));
}

/** @param {Props} props */
export function ReplyFields({ form, bind }) {
  const accounts = useLoad(loadAccounts, []);
  const hadConversation = useRef(form.account === AUTHORS_CONVERSATION).current;
  const options = [[NO_CHAT, "No chat"], ...asOptions(accounts.value ?? [])];
  if (hadConversation) options.push([AUTHORS_CONVERSATION, "The conversation where it was set"]);
  const needsChat = ![NO_CHAT, AUTHORS_CONVERSATION].includes(form.account);
  return html`<div class="pair">
    <${Choice} label="Reply to" options=${options} ...${bind("account")} />
    ${needsChat && html`<${Field} label="Chat" hint="Its id on that service" required ...${bind("to")} />`}
  </div>
  ${accounts.problem && html`<${LoadStatus} of=${accounts} />`}`;
}

/** @param {string} agentId */
async function loadModels(agentId) {
  /** @type {{models: {provider: string, id: string}[]}} */
  const { models } = await call("models.list", { agentId });
  return models.map((one) => `${one.provider}/${one.id}`);
}

/**
 * The browser cannot point at a field that is folded away.
 * @param {EventOn<HTMLDetailsElement>} event
 */
function unfold(event) {
  event.currentTarget.open = true;
}

/** @param {Props} props */
export function MoreFields({ form, bind }) {
  const models = useLoad(() => loadModels(form.agentId), [form.agentId]);
  const usual = ["", "Default"];
  const sessions = { isolated: "A fresh session", main: "Home", [OTHER_SESSION]: "Another session" };
  const missed = { once: "Run it once", skip: "Skip it" };
  return html`<details onInvalidCapture=${unfold}>
    <summary>More options</summary>
    <div class="pair">
      <${Choice} label="Runs in" options=${Object.entries(sessions)} ...${bind("target")} />
      ${form.target === OTHER_SESSION && html`<${Field} label="Session key" required ...${bind("sessionKey")} />`}
    </div>
    <div class="pair">
      <${Choice} label="Model" options=${[usual, ...asOptions(models.value ?? [])]} ...${bind("model")} />
      <${Choice} label="Thinking" options=${[usual, ...asOptions(THINKING_LEVELS)]} ...${bind("thinking")} />
    </div>
    <div class="pair">
      <${Field} label="Time limit in seconds" type="number" min="0" step="any" ...${bind("timeoutSeconds")} />
      <${Choice} label="If a run is missed" options=${Object.entries(missed)} ...${bind("missed")} />
    </div>
  </details>`;
}
