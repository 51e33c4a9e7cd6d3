// What a person sent.

import { count } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Files, Pictures } from "./files.js";
import { textOf } from "./parts.js";

/** @import { Address, Message, Quote } from "../core/protocol.js" */

const QUOTE_KINDS = {
  reply: "In reply to",
  forward: "Forwarded from",
  thread_start: "Thread started by",
  edit: "Edited by",
  history: "",
};

/** @param {{quote: Quote}} props */
function Quoted({ quote }) {
  return html`<blockquote dir="auto">
    <small>${QUOTE_KINDS[quote.kind]} ${quote.senderLabel ?? "someone"}</small>${quote.text}
  </blockquote>`;
}

/** @param {{quotes?: Quote[]}} props */
function Quotes({ quotes = [] }) {
  const history = quotes.filter((quote) => quote.kind === "history");
  const others = quotes.filter((quote) => quote.kind !== "history");
  return html`${history.length > 0 &&
    html`<details>
      <summary>${count(history.length, "earlier message")} in the chat</summary>
      ${history.map((quote) => html`<${Quoted} quote=${quote} />`)}
    </details>`}
    ${others.map((quote) => html`<${Quoted} quote=${quote} />`)}`;
}

/** @param {{message: Message, address?: Address, children?: unknown}} props With `address`, its files can be fetched. */
export function Said({ message, address, children }) {
  const sender = message.senderLabel ?? message.source;
  return html`<div class="said" dir="auto">
    ${sender && html`<small>${sender}</small>`}
    <${Quotes} quotes=${message.quotes} />
    <${Pictures} message=${message} />
    <${Files} message=${message} address=${address} />
    ${textOf(message)}${children}
  </div>`;
}
