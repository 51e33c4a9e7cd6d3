// @ts-nocheck
// The chat screen.

import { Composer } from "../compose/composer.js";
import { UnsentMessage, useUnsent } from "../compose/unsent.js";
import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { Markdown } from "../message/markdown.js";
import { Said, Transcript } from "../message/messages.js";
import { addressOf, archive, patch, togglePin } from "../sidebar/directory.js";
import { Bar } from "../ui/bar.js";
import { count, span, titleOf } from "../ui/format.js";
import { Header } from "../ui/header.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";
import { useNow } from "../ui/now.js";
import { complain } from "../ui/toast.js";
import { commands, Conversation } from "./conversation.js";

const NEAR_PX = 200;

function Working({ row }) {
  const now = useNow(1000);
  if (row.parked) {
    return html`<p class="working"><span class="dot"></span>Waiting for an approval, a time or another session.
      ${may("admin") && html` <a href="#/runtime">See what waits</a>`}</p>`;
  }
  const text = row.startedAt ? `Working for ${span(now - row.startedAt)}` : "Waiting for a turn";
  return html`<p class="working">
    <span class="dot running"></span>${row.runRecovered ? "Resumed after an interruption. " : ""}${text}
  </p>`;
}

function Incognito({ row }) {
  return html`<span class="badge">Incognito · ${span(row.expiresAt - useNow(10_000))} left</span>`;
}

function Facts({ row }) {
  const context = `${count(row.totalTokens)} of ${count(row.contextTokens)} tokens`;
  return html`${row.incognito && html`<${Incognito} row=${row} />`}
    <small class="wide">${row.model}</small>
    <span class="wide"><${Bar} value=${row.totalTokens} max=${row.contextTokens} label=${context} /></span>
    ${may("write") && !row.isMain && !row.incognito && !row.archived &&
    html`<${IconButton} icon="pin" label=${row.pinned ? "Unpin" : "Pin"} aria-pressed=${row.pinned} onClick=${() => togglePin(row)} />
      <${IconButton} icon="archive" label="Archive" onClick=${() => archive([row])} />`}`;
}

function Footer({ chat }) {
  const { row, address } = chat;
  const banner = (text, action) => html`<div class="banner" role="status"><span>${text}</span>${action}</div>`;
  const button = (label, act) => may("write") && html`<button class="primary" onClick=${() => act().catch(complain)}>${label}</button>`;
  if (chat.problem) return banner(chat.problem);
  if (chat.ended) return banner("This incognito thread has ended.", html`<a href="#/new">New thread</a>`);
  if (chat.at) return banner("You are looking at a search result.", html`<a href=${chatUrl(address.agentId, address.sessionKey)}>Go to the latest</a>`);
  if (row?.archived) return banner("This session is archived.", button("Restore", () => patch(row, { archived: false })));
  const recover = () => call("sessions.recover", addressOf(row));
  return html`${row?.restartRecoveryStatus &&
    banner("The last turn could not be resumed. New messages are held.", button("Resume in new session", recover))}
    <${Composer} address=${address} onSent=${() => (chat.following = true)}
      onStop=${row?.hasActiveRun && (() => call("chat.abort", address).catch(complain))} />`;
}

// Follows the end while the reader is there, and holds the text still when older messages come in above it.
function useScrolling(chat) {
  const [pane, seen] = [useRef(), useRef({})];
  useLayoutEffect(() => {
    const [box, before, first] = [pane.current, seen.current, chat.messages[0]];
    const match = !before.first && box.querySelector(".match");
    if (match) match.scrollIntoView({ block: "center" });
    else if (chat.following ?? !chat.at) box.scrollTop = box.scrollHeight;
    else if (before.first && first !== before.first) box.scrollTop += box.scrollHeight - before.height;
    seen.current = { first, height: box.scrollHeight };
  });
  function onScroll({ target: box }) {
    chat.following = !chat.at && box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_PX / 4;
    if (box.scrollTop < NEAR_PX) chat.loadOlder().catch(complain);
  }
  return { ref: pane, onScroll };
}

export function ChatScreen({ address, place: { query } }) {
  const at = query.has("seq") ? { session: query.get("session"), seq: Number(query.get("seq")) } : null;
  return html`<${Chat} key=${JSON.stringify(at)} ...${address} at=${at} />`;
}

function Chat({ agentId, sessionKey, at }) {
  const chat = useMemo(() => new Conversation(agentId, sessionKey, at), []);
  chat.signal.use();
  useEffect(() => chat.open(), []);
  const { row, messages, pending, address } = chat;
  useEffect(() => {
    const markRead = () => row?.unread && may("write") && !document.hidden && patch(row, { unread: false }).catch(() => {});
    markRead();
    document.addEventListener("visibilitychange", markRead);
    return () => document.removeEventListener("visibilitychange", markRead);
  }, [row]);

  const known = new Set([...pending.map((input) => input.runId), ...messages.map((one) => one.__openclaw.runId)]);
  const sending = useUnsent(address).filter((one) => !known.has(one.idempotencyKey));
  for (const one of sending) if (one.message.startsWith("/")) commands.get().set(one.idempotencyKey, one.message);
  const empty = chat.loaded && !chat.ended && !(messages.length + pending.length + sending.length + chat.notes.length);
  const cancel = (runId) => call("chat.abort", { ...address, runId }).catch(complain);
  return html`<${Header} title=${titleOf(row ?? { key: sessionKey, isMain: /^(agent:[^:]+:main|global)$/.test(sessionKey) })}>
      ${row && html`<${Facts} row=${row} />`}
    <//>
    <div class="scroll" tabindex="0" aria-label="Conversation" ...${useScrolling(chat)}>
      <div class="column">
        ${chat.hasOlder && html`<button class="older" onClick=${() => chat.loadOlder().catch(complain)}>Older messages</button>`}
        ${empty && html`<div class="empty"><h2>Say something</h2><p>Once a message is taken, it is answered, whatever happens to the gateway.</p></div>`}
        <div role="log" aria-live=${chat.following === false ? "off" : "polite"}>
          <${Transcript} messages=${messages} notes=${chat.notes} match=${at?.seq} />
        </div>
        ${!at && chat.stream && html`<article class="streaming" aria-busy="true"><${Markdown} text=${chat.stream} /></article>`}
        ${!at && row?.hasActiveRun && html`<${Working} row=${row} />`}
        ${!at && pending.map((input) => html`<article key=${input.runId} class="user waiting">
          <${Said} message=${input.message} />
          <small>${input.state === "queued" ? "Queued" : "Held"}
            ${may("write") && html` · <button class="link" onClick=${() => cancel(input.runId)}>Cancel</button>`}</small>
        </article>`)}
        ${sending.map((one) => html`<${UnsentMessage} key=${one.idempotencyKey} item=${one} />`)}
      </div>
    </div>
    <footer class="column"><${Footer} chat=${chat} /></footer>`;
}
