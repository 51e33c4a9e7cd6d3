// What a model said, and the tools that it called.

import { count, span } from "../ui/format.js";
import { html } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { ForkButton } from "./branching.js";
import { copy } from "./clipboard.js";
import { Files } from "./files.js";
import { Markdown } from "./markdown.js";
import { partsOf, textOf } from "./parts.js";
import { Reasoning } from "./reasoning.js";
import { Tool } from "./tool.js";

/** @import { Message } from "../core/protocol.js" */
/** @import { Thread } from "./messages.js" */

const MEDIA_LINE = /^ {0,3}MEDIA:.+\n?/gm;

/** @type {Record<string, string>} */
const ENDINGS = { aborted: "Stopped", length: "Cut short", content_filter: "Filtered" };

/**
 * The lines that name its files are left out, unless one of them has no file to show for it.
 * @param {Message} message
 */
function wordsOf(message) {
  const text = textOf(message);
  const isEachAttached = text.match(MEDIA_LINE)?.length === message.attachments?.length;
  return isEachAttached ? text.replace(MEDIA_LINE, "") : text;
}

/**
 * @param {Message} message
 * @param {number | undefined} askedAt
 */
function factsOf(message, askedAt) {
  const { usage, stopReason = "", timestamp } = message;
  const facts = [
    ENDINGS[stopReason] ?? (!textOf(message) && "No reply"),
    askedAt && span(timestamp - askedAt),
    usage && `${count(usage.input + usage.cacheRead + usage.cacheWrite)} in, ${count(usage.output)} out`,
    usage?.cost && `$${Number(usage.cost.total.toPrecision(3))}`,
    message.model,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** @param {{message: Message, thread: Thread}} props */
function Ending({ message, thread }) {
  const words = wordsOf(message);
  return html`<div class="ending">
    <small class="facts">${factsOf(message, thread.askedAt.get(message.__openclaw.runId))}</small>
    <span class="acts">
      ${words && html`<${IconButton} icon="copy" label="Copy reply" onClick=${() => copy(words)} />`}
      ${!message.parentToolCallId && html`<${ForkButton} address=${thread.address} row=${thread.row} message=${message} />`}
    </span>
  </div>`;
}

/** @param {{message: Message, thread: Thread}} props */
export function Answer({ message, thread }) {
  const { address, row, results } = thread;
  const words = wordsOf(message);
  const calls = partsOf(message, "toolCall");
  return html`${!calls.length && html`<${Reasoning} address=${address} runId=${message.__openclaw.runId} />`}
    ${words && html`<${Markdown} text=${words} />`}
    <${Files} message=${message} address=${address} />
    ${calls.map((call) => html`<${Tool} address=${address} call=${call} result=${results.get(call)} row=${row} />`)}
    ${!calls.length && html`<${Ending} message=${message} thread=${thread} />`}`;
}
