// A tool's call, with its result.

import { html, useState } from "../ui/html.js";
import { Files } from "./files.js";
import { partsOf, textOf } from "./parts.js";

/** @import { Address, Message, SessionRow, ToolCallPart } from "../core/protocol.js" */

const GIST_CHARS = 200;

/**
 * Some providers use a call's id again in each turn, so a result belongs to the latest call before it.
 * @param {Message[]} messages
 */
export function resultsOf(messages) {
  /** @type {Map<string | undefined, ToolCallPart>} */
  const latest = new Map();
  /** @type {Map<ToolCallPart, Message>} */
  const results = new Map();
  for (const message of messages) {
    for (const call of partsOf(message, "toolCall")) latest.set(call.id, call);
    const answered = latest.get(message.toolCallId);
    if (answered) results.set(answered, message);
  }
  return results;
}

/**
 * @param {Message | undefined} result
 * @param {SessionRow | undefined} row
 */
function stateOf(result, row) {
  if (result?.isPending) return "waiting";
  if (result) return result.isError ? "failed" : "done";
  if (row?.parked) return "waiting";
  return row?.hasActiveRun ? "running" : "unknown";
}

/** @param {{address: Address, call: ToolCallPart, result?: Message, row?: SessionRow}} props */
export function Tool({ address, call, result, row }) {
  const [wasOpened, setOpened] = useState(false); // A turn may take many pictures, so they are fetched only then.
  const state = stateOf(result, row);
  const gist = Object.values(call.arguments).map((value) => JSON.stringify(value)).join(" ");
  return html`<details class="tool" onToggle=${() => setOpened(true)}>
    <summary>
      <span class="dot ${state}" role="img" aria-label=${state}></span><b>${call.name}</b>
      <span class="clip">${gist.slice(0, GIST_CHARS)}</span>
    </summary>
    <pre class="verbatim" tabindex="0">${JSON.stringify(call.arguments, null, 2)}</pre>
    ${result && html`<pre class="verbatim" tabindex="0">${textOf(result)}</pre>`}
    ${result && wasOpened && html`<${Files} message=${result} address=${address} />`}
  </details>`;
}
