// What stands beside the transcript: commands with their results, and messages that ended with no turn.

import { textOf } from "../message/parts.js";
import { Said } from "../message/said.js";
import { Action } from "../ui/action.js";
import { html } from "../ui/html.js";
import { maySend, sendAgain } from "./retry.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { SideNote } from "./stretch.js" */

const ENDS = { answered: "Answered", failed: "Failed", cancelled: "Cancelled", dropped: "Dropped" };

const PLAIN_STOP = "The run was stopped."; // What Stop and Cancel give as their reason. It adds nothing to the mark.

/** @param {SideNote} note */
const whyOf = (note) => note.result !== PLAIN_STOP && ` · ${note.result}`;

/** @param {{note: SideNote}} props */
function Abridged({ note }) {
  return note.abridged && html`<small>This was too large to show whole.</small>`;
}

/** @param {{note: SideNote}} props */
function Command({ note }) {
  return html`<article class="command" aria-label="command">
    <b>${textOf(note.message)}</b>
    <pre class=${note.outcome === "answered" ? "" : "bad"}>${note.result}</pre>
    <${Abridged} note=${note} />
  </article>`;
}

/** @param {{chat: Conversation, note: SideNote}} props */
function Unanswered({ chat, note }) {
  const { message } = note;
  const isWhole = !note.abridged && !message.attachments;
  const again = () => sendAgain(chat.address, message);
  return html`<article class="user ended">
    <${Said} message=${message} />
    <small>
      <b class=${note.outcome === "cancelled" ? "" : "bad"}>${ENDS[note.outcome]}</b>${whyOf(note)}
      ${isWhole && maySend(chat, message) && html` · <${Action} class="link" act=${again}>Send again<//>`}
    </small>
    <${Abridged} note=${note} />
  </article>`;
}

/** @param {{chat: Conversation, note: SideNote}} props */
function Note({ chat, note }) {
  if (note.kind === "command") return html`<${Command} note=${note} />`;
  if (note.kind === "message") return html`<${Unanswered} chat=${chat} note=${note} />`;
  return html`<p class="notice stopped"><b>Stopped</b>${whyOf(note)}</p>`;
}

/**
 * The rows for the notes that follow the entry `seq`.
 * @param {Conversation} chat
 * @param {number} seq
 */
export function notesAfter(chat, seq) {
  const notes = chat.stretch.notes.get(seq) ?? [];
  return notes.map((note) => html`<${Note} key=${`${note.runId} ${note.timestamp}`} chat=${chat} note=${note} />`);
}
