// Messages that are still in the outbox, as their threads show them.

import { Action } from "../ui/action.js";
import { html, useEffect } from "../ui/html.js";
import { Attached } from "./attachments.js";
import { draftName, drafts, NEW_THREAD } from "./drafts.js";
import { outbox } from "./outbox.js";

/** @import { Address } from "../core/protocol.js" */
/** @import { Unsent } from "./outbox.js" */

/** @param {Address} address */
export function useUnsent({ agentId, sessionKey }) {
  return outbox.use().items.filter((one) => one.agentId === agentId && one.sessionKey === sessionKey);
}

/** Starts the outbox, whichever screen shows, and looks after what is only in memory when the page is left. */
export function useSafekeeping() {
  const started = outbox.get();
  const written = drafts.get();
  useEffect(() => {
    /** @param {Event} event */
    function warn(event) {
      if (started.hasUnstored || written.hasFiles) event.preventDefault();
    }
    function storeIfHidden() {
      if (document.hidden) written.store(NEW_THREAD);
    }
    addEventListener("beforeunload", warn);
    document.addEventListener("visibilitychange", storeIfHidden);
    return () => {
      removeEventListener("beforeunload", warn);
      document.removeEventListener("visibilitychange", storeIfHidden);
    };
  }, [started, written]);
}

/** @param {Unsent} item */
function putBack(item) {
  const name = item.sessionKey ? draftName(item) : NEW_THREAD;
  const incognito = item.thread?.incognito ?? false;
  drafts.get().prepend(name, { text: item.message, attachments: item.attachments, incognito });
  outbox.get().remove(item);
  document.querySelector("footer")?.querySelector("textarea")?.focus();
}

/** @param {{item: Unsent}} props */
function Refusal({ item }) {
  return html`<small class="bad" role="alert">Not sent: ${item.refusal}</small>
    <small>
      <${Action} class="link" act=${() => outbox.get().retry(item)}>Send again<//>${" · "}
      <${Action} class="link" act=${() => putBack(item)}>Edit<//>${" · "}
      <${Action} class="link" act=${() => outbox.get().remove(item)}>Discard<//>
    </small>`;
}

/** @param {{item: Unsent}} props */
export function UnsentMessage({ item }) {
  return html`<article class="user waiting">
    <div class="said" dir="auto"><${Attached} attachments=${item.attachments} />${item.message}</div>
    ${item.refusal ? html`<${Refusal} item=${item} />` : html`<small>Sending… ${item.delay}</small>`}
  </article>`;
}
