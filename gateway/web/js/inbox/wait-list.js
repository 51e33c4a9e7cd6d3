// A list of waits. It holds still, so that nobody approves a request that has just slid under the pointer.

import { Dialog } from "../ui/dialog.js";
import { html, useState } from "../ui/html.js";
import { useStill } from "../ui/still.js";
import { toast } from "../ui/toast.js";
import { resolve, WaitCard } from "./wait.js";

/** @import { Wait } from "../core/protocol.js" */

/** @param {Wait} wait */
export const keyOf = (wait) => JSON.stringify([wait.agentId, wait.sessionKey, wait.runId, wait.id]);

/** @param {FormData} fields */
function valueOf(fields) {
  const text = String(fields.get("value"));
  try {
    return fields.has("json") ? JSON.parse(text) : text;
  } catch {
    throw new Error("That is not JSON. Correct it, or send it as text.");
  }
}

/** @param {{wait: Wait, reload: () => unknown, onClose: () => void}} props */
function SignalDialog({ wait, reload, onClose }) {
  /** @param {FormData} fields */
  async function submit(fields) {
    await resolve(wait, valueOf(fields));
    toast("Sent.");
    await reload();
  }
  return html`<${Dialog} title="Answer ${wait.id}" action="Send" onSubmit=${submit} onClose=${onClose}>
    <label>Value<textarea name="value" rows="3" dir="auto"></textarea></label>
    <label class="option"><input type="checkbox" name="json" /><span>It is JSON, not text</span></label>
  <//>`;
}

/** @param {{waits: Wait[], reload: () => unknown, namesSession?: boolean, children?: unknown}} props Children stand for an empty list. */
export function WaitList({ waits, reload, namesSession, children }) {
  const { rows, props } = useStill(waits, keyOf);
  const [answering, setAnswering] = useState(/** @type {Wait | null} */ (null));
  const shared = { reload, namesSession, onAnswer: setAnswering };
  return html`<div ...${props}>
      ${rows.map(({ key, row, gone }) => html`<${WaitCard} key=${key} wait=${row} gone=${gone} ...${shared} />`)}
    </div>
    ${!rows.length && children}
    ${answering && html`<${SignalDialog} wait=${answering} reload=${reload} onClose=${() => setAnswering(null)} />`}`;
}
