// Where a message is written. It stays usable while a turn runs, and while the gateway is away.

import { may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { html, useLayoutEffect, useRef } from "../ui/html.js";
import { Icon, IconButton } from "../ui/icons.js";
import { complain } from "../ui/toast.js";
import { Attached, checkRoom, checkSize, readAttachment } from "./attachments.js";
import { draftName, drafts, isEmpty } from "./drafts.js";
import { send } from "./outbox.js";

/** @import { Address, Attachment } from "../core/protocol.js" */
/** @import { EventOn } from "../ui/html.js" */

const COMPOSING_KEY_CODE = 229;

/**
 * Safari ends a composition before the Enter that confirms it, and marks that key only by its code.
 * @param {KeyboardEvent} event
 */
function isSendKey(event) {
  const isComposing = event.isComposing || event.keyCode === COMPOSING_KEY_CODE;
  return event.key === "Enter" && !event.shiftKey && !isComposing;
}

/** @param {{text: string, onText: (text: string) => void, onEnter: (event: Event) => void}} props */
function TextBox({ text, onText, onEnter }) {
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => {
    // On a phone the focus would bring up the keyboard.
    if (matchMedia("(pointer: fine)").matches) box.current?.focus();
  }, []);
  useLayoutEffect(() => {
    if (!box.current) return;
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);
  return html`<textarea ref=${box} rows="1" dir="auto" autocomplete="off" aria-label="Message"
    placeholder="Message, or /help" value=${text}
    onInput=${(/** @type {EventOn} */ event) => onText(event.currentTarget.value)}
    onKeyDown=${(/** @type {KeyboardEvent} */ event) => isSendKey(event) && onEnter(event)}></textarea>`;
}

/** @param {{onFiles: (files: File[]) => void}} props */
function FileChooser({ onFiles }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  /** @param {EventOn} event */
  function choose({ currentTarget }) {
    onFiles([...(currentTarget.files ?? [])]);
    currentTarget.value = ""; // Or choosing the same file again would be no change.
  }
  return html`<${IconButton} icon="clip" label="Attach a picture or a file" onClick=${() => input.current?.click()} />
    <input hidden type="file" multiple ref=${input} onChange=${choose} />`;
}

/**
 * The handlers of an element that takes dropped and pasted files.
 * @param {(files: File[]) => void} onFiles
 */
function fileTarget(onFiles) {
  /**
   * @param {Event} event
   * @param {DataTransfer | null} data
   */
  function take(event, data) {
    if (!data?.files.length) return;
    // An office program copies a picture of the text along with the text.
    if (event.type === "paste" && data.types.includes("text/html") && data.types.includes("text/plain")) return;
    event.preventDefault();
    onFiles([...data.files]);
  }
  /** @param {DragEvent} event */
  function onDragOver(event) {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  }
  return {
    onDragOver,
    onDrop: (/** @type {DragEvent} */ event) => take(event, event.dataTransfer),
    onPaste: (/** @type {ClipboardEvent} */ event) => take(event, event.clipboardData),
  };
}

/**
 * @param {object} props
 * @param {string} props.name The draft's name.
 * @param {(text: string, attachments: Attachment[]) => void} props.onSend
 * @param {() => unknown} [props.onStop]
 */
export function DraftForm({ name, onSend, onStop }) {
  const all = drafts.use();
  const { text, attachments } = all.get(name);
  const reading = useRef(Promise.resolve());

  /** @param {File[]} files */
  async function addFiles(files) {
    checkRoom(all.get(name).attachments, files);
    const read = await Promise.all(files.map(readAttachment));
    all.change(name, { attachments: [...all.get(name).attachments, ...read] });
  }
  /** @param {File[]} files */
  function attach(files) {
    reading.current = reading.current.then(() => addFiles(files)).catch(complain);
  }
  /** @param {Attachment} attachment */
  function detach(attachment) {
    all.change(name, { attachments: attachments.filter((other) => other !== attachment) });
  }
  function sendDraft() {
    const draft = all.get(name);
    if (isEmpty(draft) || all !== drafts.get()) return; // The login may have changed while a file was read.
    checkSize(draft.text, draft.attachments);
    onSend(draft.text.trim(), draft.attachments);
    all.clear(name);
  }
  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    reading.current.then(sendDraft).catch(complain); // A file that is still being read goes with it.
  }

  return html`<form class="composer" onSubmit=${submit} ...${fileTarget(attach)}>
    <${Attached} attachments=${attachments} onRemove=${detach} />
    <${FileChooser} onFiles=${attach} />
    <${TextBox} text=${text} onText=${(/** @type {string} */ text) => all.change(name, { text })} onEnter=${submit} />
    ${onStop && html`<${Action} act=${onStop}>Stop<//>`}
    <button class="primary round" aria-label="Send"><${Icon} name="send" /></button>
  </form>`;
}

/** @param {{address: Address, onSent?: () => void, onStop?: () => unknown}} props */
export function Composer({ address, onSent, onStop }) {
  if (!may("write")) return html`<p class="notice">Your token may only read.</p>`;
  /**
   * @param {string} text
   * @param {Attachment[]} attachments
   */
  function onSend(text, attachments) {
    send(address, text, attachments);
    onSent?.();
  }
  return html`<${DraftForm} name=${draftName(address)} onSend=${onSend} onStop=${onStop} />`;
}
