import { useAgents } from "../core/agents.js";
import { html } from "../ui/html.js";

/** The gateway's lists leave out an agent whose store is damaged, so every screen says that. */
export function DamageNotice() {
  const damaged = useAgents().filter((agent) => agent.damaged);
  if (damaged.length === 0) return null;
  const ids = damaged.map((agent) => agent.id).join(", ");
  const text =
    damaged.length === 1
      ? `Agent ${ids} has a damaged store. The lists leave it out.`
      : `Agents ${ids} have damaged stores. The lists leave them out.`;
  return html`<p class="offline" role="alert">${text} <a href="#/channels">Details</a></p>`;
}
