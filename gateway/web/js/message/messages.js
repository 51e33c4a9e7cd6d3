// @ts-nocheck
// The rows of a transcript.

import { count, span } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Markdown } from "./markdown.js";

export const textOf = ({ content }) =>
  typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");

const partsOf = (message, type) => (Array.isArray(message.content) ? message.content.filter((p) => p.type === type) : []);

export const Pictures = ({ images }) =>
  images.map((image) => html`<img alt="Attached picture" src="data:${image.mimeType};base64,${image.data ?? image.content}" />`);

export const Said = ({ message, children }) => html`<div class="said" dir="auto">
  ${message.senderLabel && html`<small>${message.senderLabel}</small>`}
  <${Pictures} images=${partsOf(message, "image")} />${textOf(message)}${children}
</div>`;

function Tool({ call, result }) {
  const state = result ? (result.isError ? "failed" : "done") : "running";
  return html`<details class="tool">
    <summary>
      <span class="dot ${state}" role="img" aria-label=${state}></span><b>${call.name}</b>
      <span class="clip">${Object.values(call.arguments).map((value) => JSON.stringify(value)).join(" ").slice(0, 200)}</span>
    </summary>
    <pre>${JSON.stringify(call.arguments, null, 2)}</pre>
    ${result && html`<pre>${textOf(result)}</pre>`}
  </details>`;
}

function Answer({ message, results, askedAt }) {
  const { usage, stopReason, timestamp } = message;
  const facts = [
    { aborted: "Stopped", length: "Cut short", content_filter: "Filtered", stop: !textOf(message) && "No reply" }[stopReason],
    askedAt && span(timestamp - askedAt),
    usage && `${count(usage.input + usage.cacheRead + usage.cacheWrite)} in, ${count(usage.output)} out`,
    usage?.cost && `$${Number(usage.cost.total.toPrecision(3))}`,
    message.model,
  ];
  const calls = partsOf(message, "toolCall");
  return html`${textOf(message) && html`<${Markdown} text=${textOf(message)} />`}
  ${calls.map((call) => html`<${Tool} key=${call.id} call=${call} result=${results.get(call.id)} />`)}
  ${!calls.length && html`<small class="facts">${facts.filter(Boolean).join(" · ")}</small>`}`;
}

function body(message, results, askedAt) {
  const folded = { compaction: "Earlier messages were summarised", event: "System event" }[message.__openclaw.kind];
  if (message.role === "user") return html`<${Said} message=${message} />`;
  if (folded) return html`<details class="notice"><summary>${folded}</summary><pre>${textOf(message)}</pre></details>`;
  if (message.role === "system" || message.stopReason === "error") {
    return html`<p class="notice ${message.isError || message.errorMessage ? "bad" : ""}">${textOf(message)}</p>`;
  }
  return html`<${Answer} message=${message} results=${results} askedAt=${askedAt} />`;
}

export function Transcript({ messages, match, after }) {
  const results = new Map(messages.filter((one) => one.role === "toolResult").map((one) => [one.toolCallId, one]));
  const asked = new Map(messages.filter((one) => one.role === "user").map((one) => [one.__openclaw.runId, one.timestamp]));
  const rows = messages.flatMap((message) => {
    const { id, seq, runId } = message.__openclaw;
    const classes = [message.role, message.parentToolCallId && "nested", seq === match && "match"].filter(Boolean).join(" ");
    const row = html`<article key=${id} class=${classes} aria-label=${message.role}>
      ${message.role !== "toolResult" && body(message, results, asked.get(runId))}
    </article>`;
    return [...(message.role === "toolResult" ? [] : [row]), ...after(seq)];
  });
  return [...after(0), ...rows];
}
