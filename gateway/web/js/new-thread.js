// The screen that starts a thread. The thread is made with its first message, so that none is left empty.

import { Composer } from "./composer.js";
import { send } from "./conversation.js";
import { directory } from "./directory.js";
import { call, insist, isAdmin, link, newId } from "./gateway.js";
import { chatUrl, Header, html, useEvents, useLoaded, useState } from "./ui.js";

export function NewThread() {
  useEvents("directory");
  const [agentId, setAgent] = useState(link.hello.snapshot.sessionDefaults.defaultAgentId);
  const [model, setModel] = useState("");
  const [incognito, setIncognito] = useState(false);
  const models = useLoaded(() => call("models.list", { agentId }), [agentId])?.models ?? [];

  async function start(text, pictures) {
    const made = await insist("sessions.create", { agentId, model: model || null, incognito, idempotencyKey: newId() });
    await send(agentId, made.key, text, pictures);
    location.hash = chatUrl(agentId, made.key);
  }

  return html`<${Header} title="New thread" />
    <div class="scroll">
      <div class="column choices">
        <label>Agent
          <select value=${agentId} onChange=${({ target }) => (setAgent(target.value), setModel(""))}>
            ${directory.agents.map((agent) => html`<option value=${agent.id}>${agent.name ?? agent.id}</option>`)}
          </select>
        </label>
        <label>Model
          <select value=${model} onChange=${({ target }) => setModel(target.value)}>
            ${models.map(({ provider, id }, index) => html`<option value=${index ? `${provider}/${id}` : ""}>${provider}/${id}</option>`)}
          </select>
        </label>
        ${isAdmin() &&
        html`<label class="switch">
          <input type="checkbox" role="switch" checked=${incognito} onChange=${({ target }) => setIncognito(target.checked)} />
          <span>Incognito<small>Kept in memory only, for 24 hours or until a restart. The model's provider still sees it.</small></span>
        </label>`}
      </div>
    </div>
    <footer class="column"><${Composer} name="new" onSend=${start} /></footer>`;
}
