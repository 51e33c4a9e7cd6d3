// The screen that starts a thread. Its messages wait here until the gateway has created the session.

import { useAgents } from "../core/agents.js";
import { newId } from "../core/ids.js";
import { chatUrl } from "../core/place.js";
import { call, definePart, may, sessionDefaults } from "../core/store.js";
import { Header } from "../ui/header.js";
import { html, useLayoutEffect, useMemo, useRef } from "../ui/html.js";
import { useLoad } from "../ui/load.js";
import { DraftForm } from "./composer.js";
import { draftName, drafts, isEmpty, NEW_THREAD } from "./drafts.js";
import { outbox, sendToNewThread } from "./outbox.js";
import { UnsentMessage } from "./unsent.js";

/** @import { Attachment } from "../core/protocol.js" */
/** @import { EventOn } from "../ui/html.js" */

/** An empty `model` is the agent's own. */
const defaultChoices = () => ({ agentId: sessionDefaults().defaultAgentId, model: "" });

/** They last as long as the draft that they were made for. */
const choices = definePart(defaultChoices);

/** @param {{agentId?: string, model: string}} changes */
function choose(changes) {
  Object.assign(choices.get(), changes);
  choices.changed();
}

/** @param {boolean} incognito */
const setIncognito = (incognito) => drafts.get().change(NEW_THREAD, { incognito });

function AgentChoice() {
  const { agentId } = choices.use();
  /** @param {EventOn} event */
  const onChange = (event) => choose({ agentId: event.currentTarget.value, model: "" });
  return html`<label>Agent
    <select value=${agentId} onChange=${onChange}>
      ${useAgents().map((agent) => html`<option value=${agent.id}>${agent.name ?? agent.id}</option>`)}
    </select>
  </label>`;
}

function ModelChoice() {
  const { agentId, model } = choices.use();
  /** @type {() => Promise<{models: {provider: string, id: string}[]}>} */
  const load = () => call("models.list", { agentId });
  const names = useLoad(load, [agentId]).value?.models.map(({ provider, id }) => `${provider}/${id}`);
  const [own, ...others] = names ?? ["The agent's model", model].filter(Boolean);
  /** @param {EventOn} event */
  const onChange = (event) => choose({ model: event.currentTarget.value });
  return html`<label>Model
    <select value=${model} onChange=${onChange}>
      <option value="">${own}</option>
      ${others.map((name) => html`<option value=${name}>${name}</option>`)}
    </select>
  </label>`;
}

/** @param {{incognito: boolean}} props */
function IncognitoChoice({ incognito }) {
  /** @param {EventOn} event */
  const onChange = (event) => setIncognito(event.currentTarget.checked);
  return html`<label class="switch">
    <input type="checkbox" role="switch" checked=${incognito} onChange=${onChange} />
    <span>Incognito
      <small>Kept in memory only, for 24 hours or until a restart. The model's provider still sees it.</small>
    </span>
  </label>`;
}

/**
 * The messages that wait for their threads. When the latest thread exists, the app goes there.
 * @param {string} threadId The thread that the draft is meant for.
 */
function useWaiting(threadId) {
  const { items, created } = outbox.use();
  const waiting = items.filter((item) => !item.sessionKey);
  const latestId = useRef("");
  latestId.current = waiting.at(-1)?.thread?.id ?? latestId.current;
  const address = created.get(latestId.current);

  useLayoutEffect(() => {
    if (!address) return;
    const draft = drafts.get().get(NEW_THREAD);
    if (latestId.current !== threadId && !isEmpty(draft)) return; // Another thread is being written.
    drafts.get().prepend(draftName(address), draft);
    drafts.get().clear(NEW_THREAD);
    location.hash = chatUrl(address.agentId, address.sessionKey);
  }, [address]);
  return waiting;
}

export function NewThread() {
  const { agentId, model } = choices.use();
  const { incognito } = drafts.use().get(NEW_THREAD);
  const thread = useMemo(() => ({ id: newId(), model: model || null, incognito }), [agentId, model, incognito]);
  const waiting = useWaiting(thread.id);
  useLayoutEffect(() => {
    if (!isEmpty(drafts.get().get(NEW_THREAD))) return;
    choose(defaultChoices());
    setIncognito(false);
  }, []);

  /** @type {(text: string, attachments: Attachment[]) => void} */
  const onSend = (text, attachments) => sendToNewThread(agentId, thread, text, attachments);
  return html`<${Header} title="New thread" />
    <div class="scroll">
      <div class="column choices">
        <${AgentChoice} />
        <${ModelChoice} />
        ${may("admin") && html`<${IncognitoChoice} incognito=${incognito} />`}
      </div>
      <div class="column">${waiting.map((item) => html`<${UnsentMessage} key=${item.idempotencyKey} item=${item} />`)}</div>
    </div>
    <footer class="column"><${DraftForm} name=${NEW_THREAD} onSend=${onSend} /></footer>`;
}
