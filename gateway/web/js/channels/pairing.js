// Strangers who ask to write to a bot, and those who have been let in.

import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Dialog } from "../ui/dialog.js";
import { ago, span } from "../ui/format.js";
import { html, useState } from "../ui/html.js";
import { Listed } from "../ui/listing.js";
import { useStill } from "../ui/still.js";
import { toast } from "../ui/toast.js";

/** @typedef {{channel: string, accountId: string}} Account */
/** @typedef {Account & {senderId: string, metadata: {name?: string}}} Person */
/** @typedef {Person & {requestId: string, code: string, expiresAt: string}} Request */
/** @typedef {Person & {pairedAt: string, owner: boolean}} Paired */

/**
 * @typedef {object} Book
 * @property {Account[]} accounts Those that pair.
 * @property {Request[]} requests
 * @property {Paired[]} paired
 * @property {boolean} commandOwnerConfigured
 * @property {string} dmScope
 */

/** @typedef {{book: Book, reload: () => Promise<void>}} Props */

/** @param {Account} account */
const accountName = ({ channel, accountId }) => `${channel}/${accountId}`;

/**
 * People choose their own names, so it is the id that says who they are.
 * @param {Person} person
 */
const whoIs = (person) => `${person.senderId} on ${accountName(person)}`;

/** @param {Person} person */
const titleOf = (person) => html`<bdi>${person.metadata.name ?? person.senderId}</bdi>`;

/** @param {Props & {request: Request, onClose: () => void}} props */
function Approve({ request, book, reload, onClose }) {
  /** @param {FormData} fields */
  async function approve(fields) {
    const choices = { notify: fields.has("notify"), bootstrapCommandOwner: fields.has("owner") };
    const done = await call("channels.pairing.approve", { requestId: request.requestId, ...choices });
    const role = done.commandOwnerBootstrap === "configured" ? ", as an owner" : "";
    toast(`Approved ${whoIs(request)}${role}.`);
    await reload();
  }
  return html`<${Dialog} title="Approve ${whoIs(request)}?" action="Approve" onSubmit=${approve} onClose=${onClose}>
    <p>Ask them for their code, since anyone can choose any name. It should be <code>${request.code}</code>.</p>
    ${book.dmScope === "main" && html`<p class="bad">
      All direct messages share one conversation, so the agent may tell them what others have said. To prevent that,
      ${" "}set <code>session.dmScope</code> to <code>per-channel-peer</code>.
    </p>`}
    <label class="tick"><input type="checkbox" name="notify" defaultChecked />Tell them in their chat</label>
    ${!book.commandOwnerConfigured && html`<label class="tick">
      <input type="checkbox" name="owner" />Make them the first owner, who may approve tool calls
    </label>`}
  <//>`;
}

/** @param {Props} props */
export function Requests({ book, reload }) {
  const [approving, setApproving] = useState(/** @type {Request | null} */ (null));
  const { rows, props } = useStill(book.requests, (request) => request.requestId);
  if (!book.accounts.length && !rows.length) return null;

  /** @param {Request} request */
  async function dismiss(request) {
    await call("channels.pairing.dismiss", { requestId: request.requestId }).finally(reload);
    toast(`Dismissed the request of ${whoIs(request)}.`);
  }
  const items = rows.map(({ key, row, gone }) => {
    const facts = [whoIs(row), `Code ${row.code}`, `Expires in ${span(Date.parse(row.expiresAt) - Date.now())}`];
    return html`<${Listed} key=${key} title=${titleOf(row)} tone="running" facts=${facts} gone=${gone}>
      <${Action} class="primary" label="Approve ${whoIs(row)}" disabled=${gone} act=${() => setApproving(row)}>
        Approve
      <//>
      <${Action} label="Dismiss ${whoIs(row)}" disabled=${gone} act=${() => dismiss(row)}>Dismiss<//>
    <//>`;
  });
  const close = () => setApproving(null);
  return html`<section>
    <h2 class="heading">Pairing requests</h2>
    <ul class="listing" aria-label="Pairing requests" ...${props}>${items}</ul>
    ${!rows.length && html`<p><small>Nobody is waiting.</small></p>`}
    ${approving && html`<${Approve} request=${approving} book=${book} reload=${reload} onClose=${close} />`}
  </section>`;
}

/** @param {{person: Paired, reload: () => Promise<void>, onClose: () => void}} props */
function Revoke({ person, reload, onClose }) {
  async function revoke() {
    const { channel, accountId, senderId } = person;
    await call("channels.pairing.revoke", { channel, accountId, senderId });
    toast(`Revoked ${whoIs(person)}.`);
    await reload();
  }
  return html`<${Dialog} title="Revoke ${whoIs(person)}?" action="Revoke" danger onSubmit=${revoke} onClose=${onClose}>
    <p>They become a stranger again, and the jobs that they set no longer run. Their conversations are kept.</p>
  <//>`;
}

/** @param {Props} props */
export function PairedPeople({ book, reload }) {
  const [revoking, setRevoking] = useState(/** @type {Paired | null} */ (null));
  const { rows, props } = useStill(book.paired, whoIs);
  if (!book.accounts.length && !rows.length) return null;

  const pairing = book.accounts.map(accountName);
  const items = rows.map(({ key, row, gone }) => {
    const counts = pairing.includes(accountName(row));
    const facts = [
      whoIs(row),
      `Paired ${ago(Date.parse(row.pairedAt))}`,
      row.owner && "First owner",
      !counts && "Not in force while this account does not pair",
    ];
    return html`<${Listed} key=${key} title=${titleOf(row)} tone=${counts ? "done" : ""} facts=${facts} gone=${gone}>
      <${Action} label="Revoke ${whoIs(row)}" disabled=${gone} act=${() => setRevoking(row)}>Revoke<//>
    <//>`;
  });
  return html`<section>
    <h2 class="heading">Paired people</h2>
    <ul class="listing" aria-label="Paired people" ...${props}>${items}</ul>
    ${!rows.length && html`<p><small>Nobody is paired.</small></p>`}
    ${revoking && html`<${Revoke} person=${revoking} reload=${reload} onClose=${() => setRevoking(null)} />`}
  </section>`;
}
