// Going another way from a message: editing it, or forking the thread.

import { checkSize } from "../compose/attachments.js";
import { send, sendInstead } from "../compose/outbox.js";
import { newId } from "../core/ids.js";
import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Dialog } from "../ui/dialog.js";
import { html, useState } from "../ui/html.js";
import { toast } from "../ui/toast.js";
import { enclosuresOf } from "./files.js";
import { isCurrent, isFromChat, textOf } from "./parts.js";

/** @import { Address, Message, SessionRow } from "../core/protocol.js" */

/** @param {SessionRow} row */
const mayFork = (row) => may("write") && !row.incognito;

/** @param {SessionRow} row */
const mayRewind = (row) => may("admin") && !row.archived;

/**
 * @param {Message} message
 * @param {SessionRow | undefined} row
 */
export function mayEdit(message, row) {
  return Boolean(row && isCurrent(message, row) && !isFromChat(message) && (mayFork(row) || mayRewind(row)));
}

/**
 * @param {Address} address
 * @param {Message} message
 * @param {string} idempotencyKey
 * @returns {Promise<Address>}
 */
async function fork(address, message, idempotencyKey) {
  const { sessionKey } = await call("sessions.fork", { ...address, entryId: message.__openclaw.id, idempotencyKey });
  return { agentId: address.agentId, sessionKey };
}

/** @param {Address} address */
function goTo({ agentId, sessionKey }) {
  location.hash = chatUrl(agentId, sessionKey);
}

/** @param {{address: Address, message: Message, row?: SessionRow}} props */
export function ForkButton({ address, message, row }) {
  const [key] = useState(newId); // After a lost answer, the next click finds the fork that was made.
  if (!row || !mayFork(row) || !isCurrent(message, row)) return null;
  async function act() {
    goTo(await fork(address, message, key));
    toast("This is a fork. The original thread is unchanged.");
  }
  return html`<${Action} icon="fork" label="Fork from here" act=${act} />`;
}

/** @param {{row: SessionRow}} props */
function Destination({ row }) {
  const stops = row.hasActiveRun ? "The turn under way and queued messages are stopped. " : "";
  return html`<fieldset>
    <legend>Send it</legend>
    ${mayRewind(row) &&
    html`<label class="option">
      <input type="radio" name="where" value="here" defaultChecked />
      <span>In its place <small>${stops}What followed leaves the thread, and /resume brings it back. What tools did stays.</small></span>
    </label>`}
    ${mayFork(row) &&
    html`<label class="option">
      <input type="radio" name="where" value="fork" defaultChecked=${!mayRewind(row)} />
      <span>In a fork <small>A new thread with all that came before. This one is unchanged.</small></span>
    </label>`}
  </fieldset>`;
}

/**
 * It outlives its message's row, so that no failure loses what was typed.
 * @param {{address: Address, message: Message, row?: SessionRow, onClose: () => void}} props
 */
export function EditDialog({ address, message, row, onClose }) {
  const [key] = useState(newId);
  const enclosures = enclosuresOf(address, message);
  const canCut = row && isCurrent(message, row);

  /** @param {FormData} fields */
  async function submit(fields) {
    // All that can refuse the message comes before the cut.
    const text = String(fields.get("text")).trim();
    const kept = enclosures.filter((_, index) => fields.has(`keep ${index}`));
    if (!text && !kept.length) throw new Error("The message is empty. Write something, or cancel.");
    const attachments = await Promise.all(kept.map((one) => one.load()));
    checkSize(text, attachments);

    const where = fields.get("where");
    const destination = where === "fork" ? await fork(address, message, key) : address;
    if (where === "here") sendInstead(address, message.__openclaw.id, text, attachments);
    else send(destination, text, attachments);
    goTo(destination);
  }

  return html`<${Dialog} title="Edit message" action="Send" onSubmit=${submit} onClose=${onClose}>
    <label>New text<textarea name="text" rows="5" dir="auto" defaultValue=${textOf(message)}></textarea></label>
    ${enclosures.map(({ name }, index) => html`<label class="option">
      <input type="checkbox" name="keep ${index}" defaultChecked /><span>Keep ${name}</span>
    </label>`)}
    ${canCut
      ? html`<${Destination} row=${row} />`
      : html`<p role="status">The thread has been rewound or reset meanwhile. This will be sent at its end.</p>`}
  <//>`;
}
