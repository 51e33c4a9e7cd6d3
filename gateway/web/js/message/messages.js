// The rows of a transcript.

import { html } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { Answer } from "./answer.js";
import { mayEdit } from "./branching.js";
import { textOf } from "./parts.js";
import { Said } from "./said.js";
import { resultsOf } from "./tool.js";

/** @import { Address, Message, SessionRow, ToolCallPart } from "../core/protocol.js" */

/**
 * What a row needs to know of the rest.
 * @typedef {object} Thread
 * @property {Address} address
 * @property {SessionRow} [row]
 * @property {(message: Message) => void} onEdit
 * @property {Map<ToolCallPart, Message>} results
 * @property {Map<string | undefined, number>} askedAt When each run's message came.
 */

/** @type {Record<string, string>} */
const FOLDED = { compaction: "Earlier messages were summarised", event: "System event" };

/**
 * The heading of a message that is shown folded.
 * @param {Message} message
 */
function foldOf(message) {
  const { kind = "", aboutFile } = message.__openclaw;
  if (aboutFile && !message.isError) return "What the model was told of the file";
  if (message.role === "toolResult") return "The result of an earlier call";
  return FOLDED[kind];
}

/**
 * A result is shown with its call. A notice that only gives a file's path says nothing that its message does not.
 * @param {Message} message
 * @param {Set<Message>} paired
 */
function hasRow(message, paired) {
  const isOnlyPath = message.__openclaw.aboutFile && !message.isError && !textOf(message).includes("\n");
  return !paired.has(message) && !message.isPending && !isOnlyPath;
}

/** @param {{message: Message, thread: Thread}} props */
function Question({ message, thread }) {
  const edit = () => thread.onEdit(message);
  return html`<div class="question">
    <${Said} message=${message} address=${thread.address} />
    ${mayEdit(message, thread.row) && html`<span class="acts"><${IconButton} icon="edit" label="Edit message" onClick=${edit} /></span>`}
  </div>`;
}

/** @param {{message: Message, thread: Thread}} props */
function Body({ message, thread }) {
  if (message.role === "user") return html`<${Question} message=${message} thread=${thread} />`;
  const fold = foldOf(message);
  if (fold) return html`<details class="notice"><summary>${fold}</summary><pre>${textOf(message)}</pre></details>`;
  if (message.role === "system" || message.stopReason === "error") {
    return html`<p class="notice ${message.isError || message.errorMessage ? "bad" : ""}">${textOf(message)}</p>`;
  }
  return html`<${Answer} message=${message} thread=${thread} />`;
}

/** @param {{message: Message, thread: Thread, isMatch: boolean}} props */
function Row({ message, thread, isMatch }) {
  const classes = [message.role, message.parentToolCallId && "nested", isMatch && "match"];
  return html`<article class=${classes.filter(Boolean).join(" ")} aria-label=${message.role}>
    <${Body} message=${message} thread=${thread} />
  </article>`;
}

/**
 * @param {object} props
 * @param {Message[]} props.messages
 * @param {number} [props.match] The seq of a search's hit.
 * @param {(seq: number) => unknown[]} props.after The rows that follow an entry.
 * @param {Address} props.address
 * @param {SessionRow} [props.row]
 * @param {Thread["onEdit"]} props.onEdit
 */
export function Transcript({ messages, match, after, address, row, onEdit }) {
  const questions = messages.filter((message) => message.role === "user");
  const askedAt = new Map(questions.map((message) => [message.__openclaw.runId, message.timestamp]));
  const thread = { address, row, onEdit, askedAt, results: resultsOf(messages) };
  const paired = new Set(thread.results.values());

  const rows = [...after(0)];
  for (const message of messages) {
    const { id, seq } = message.__openclaw;
    if (seq === match || hasRow(message, paired)) {
      rows.push(html`<${Row} key=${id} message=${message} thread=${thread} isMatch=${seq === match} />`);
    }
    rows.push(...after(seq));
  }
  return rows;
}
