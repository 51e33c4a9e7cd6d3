// @ts-nocheck
// The screen that starts a thread. The thread is made with its first message, so that none is left empty.

import { useAgents } from "../core/agents.js";
import { newId } from "../core/ids.js";
import { chatUrl } from "../core/place.js";
import { call, may, sessionDefaults } from "../core/store.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { useLoad } from "../ui/load.js";
import { Composer } from "./composer.js";
import { outbox, send } from "./outbox.js";

export function NewThread() {
  const agents = useAgents();
  const [agentId, setAgent] = useState(sessionDefaults().defaultAgentId);
  const [model, setModel] = useState("");
  const [incognito, setIncognito] = useState(false);
  const models = useLoad(() => call("models.list", { agentId }), [agentId]).value?.models ?? [];

  async function start(text, pictures) {
    const made = await outbox.get().insist("sessions.create", { agentId, model: model || null, incognito, idempotencyKey: newId() });
    await send({ agentId, sessionKey: made.key }, text, pictures);
    location.hash = chatUrl(agentId, made.key);
  }

  return html`<${Header} title="New thread" />
    <div class="scroll">
      <div class="column choices">
        <label>Agent
          <select value=${agentId} onChange=${({ target }) => (setAgent(target.value), setModel(""))}>
            ${agents.map((agent) => html`<option value=${agent.id}>${agent.name ?? agent.id}</option>`)}
          </select>
        </label>
        <label>Model
          <select value=${model} onChange=${({ target }) => setModel(target.value)}>
            ${models.map(({ provider, id }, index) => html`<option value=${index ? `${provider}/${id}` : ""}>${provider}/${id}</option>`)}
          </select>
        </label>
        ${may("admin") &&
        html`<label class="switch">
          <input type="checkbox" role="switch" checked=${incognito} onChange=${({ target }) => setIncognito(target.checked)} />
          <span>Incognito<small>Kept in memory only, for 24 hours or until a restart. The model's provider still sees it.</small></span>
        </label>`}
      </div>
    </div>
    <footer class="column"><${Composer} onSend=${start} /></footer>`;
}
