// @ts-nocheck
// Where a message is written. It stays usable while a turn runs.

import { definePart, may } from "../core/store.js";
import { Pictures } from "../message/messages.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../ui/html.js";
import { Icon, IconButton } from "../ui/icons.js";
import { complain, toast } from "../ui/toast.js";
import { send } from "./outbox.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PICTURES_MAX_CHARS = 21 << 20; // 16 MiB, in base64.
const TEXT_MAX_CHARS = 1 << 20;

const drafts = definePart(() => new Map()); // In memory only: one may be an incognito thread's.

const read = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ mimeType: file.type, content: reader.result.split(",")[1] });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

// If `onSend` is refused, the message comes back into the box.
export function Composer({ address, onSent, onStop, onSend = (text, pictures) => send(address, text, pictures) }) {
  const name = JSON.stringify(address ?? "new");
  const [text, setText] = useState(drafts.get().get(name) ?? "");
  const [pictures, setPictures] = useState([]);
  const [box, chooser] = [useRef(), useRef()];
  drafts.get().set(name, text);
  useEffect(() => void (matchMedia("(pointer: fine)").matches && box.current?.focus()), []);
  useLayoutEffect(() => {
    if (!box.current) return;
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);

  function submit(event) {
    event.preventDefault();
    const message = box.current.value.trim();
    if (message.length > TEXT_MAX_CHARS) return toast("That message is too long. Send it in parts.");
    if (!message && !pictures.length) return;
    box.current.value = "";
    drafts.get().delete(name);
    setText("");
    setPictures([]);
    onSent?.();
    onSend(message, pictures).catch((error) => {
      setText((since) => [message, since].filter(Boolean).join("\n"));
      setPictures(pictures);
      complain(error);
    });
  }

  async function attach(files) {
    if ([...files].some((file) => !TYPES.includes(file.type))) return toast("Attach a PNG, JPEG, GIF or WebP picture.");
    const all = [...pictures, ...(await Promise.all([...files].map(read)))];
    if (all.reduce((sum, one) => sum + one.content.length, 0) > PICTURES_MAX_CHARS) return toast("Pictures may come to 16 MB.");
    setPictures(all);
  }

  // Safari ends a composition before the Enter that confirms it, and marks that key only by its code.
  const onKeyDown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 && submit(event);
  const onFiles = (event, files) => files.length && (event.preventDefault(), attach(files));

  if (!may("write")) return html`<p class="notice">Your token may only read.</p>`;
  return html`<form class="composer" onSubmit=${submit} onDrop=${(event) => onFiles(event, event.dataTransfer.files)}>
    ${pictures.length > 0 &&
    html`<div class="pictures">
      <${Pictures} images=${pictures} /><${IconButton} icon="close" label="Remove pictures" onClick=${() => setPictures([])} />
    </div>`}
    <${IconButton} icon="image" label="Attach a picture" onClick=${() => chooser.current.click()} />
    <input hidden type="file" multiple accept=${TYPES.join()} ref=${chooser}
      onChange=${({ target }) => attach([...target.files]).finally(() => (target.value = ""))} />
    <textarea ref=${box} rows="1" dir="auto" autocomplete="off" aria-label="Message" placeholder="Message, or /help" value=${text}
      onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown}
      onPaste=${(event) => onFiles(event, event.clipboardData.files)}></textarea>
    ${onStop && html`<button type="button" onClick=${onStop}>Stop</button>`}
    <button class="primary round" aria-label="Send"><${Icon} name="send" /></button>
  </form>`;
}
