// The pictures and files of a message or a reply.

import { PICTURE_TYPES } from "../compose/attachments.js";
import { call } from "../core/store.js";
import { useAction } from "../ui/action.js";
import { bytes } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { useLoad } from "../ui/load.js";
import { partsOf } from "./parts.js";

/** @import { Address, Attachment, Message, StoredFile } from "../core/protocol.js" */

const PART_BYTES = 3 << 20; // A multiple of 3, so that the parts' base64 can be joined.
const PREVIEW_MAX_BYTES = 6 << 20;
const SAVING_MS = 60_000;

/**
 * @param {Address} address
 * @param {StoredFile} file
 * @returns {Promise<string[]>} Its bytes in base64, part by part.
 */
async function fetchParts(address, { artifactId }) {
  const parts = [];
  let offset = 0;
  while (offset !== undefined) {
    const answer = await call("artifacts.download", { ...address, artifactId, offset, maxBytes: PART_BYTES });
    parts.push(answer.data);
    offset = answer.nextOffset;
  }
  return parts;
}

/** @param {string} base64 */
function decoded(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
}

/**
 * @param {Address} address
 * @param {StoredFile} file
 */
async function save(address, file) {
  const parts = await fetchParts(address, file);
  // With its own type, a page or an SVG could be opened in this origin, where the token is.
  const url = URL.createObjectURL(new Blob(parts.map(decoded), { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: file.fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), SAVING_MS);
}

/**
 * A stored message's pictures and then its files, each with a way to get it for sending again.
 * @param {Address} address
 * @param {Message} message
 * @returns {{name: string, load: () => Promise<Attachment>}[]}
 */
export function enclosuresOf(address, message) {
  const pictures = partsOf(message, "image").map(({ mimeType, data }, index) => ({
    name: `picture ${index + 1}`,
    load: async () => ({ mimeType, content: data }),
  }));
  const files = (message.attachments ?? []).map((file) => ({
    name: file.fileName,
    async load() {
      const parts = await fetchParts(address, file);
      return { mimeType: file.mimeType, fileName: file.fileName, content: parts.join("") };
    },
  }));
  return [...pictures, ...files];
}

/** @param {{message: Message}} props */
export function Pictures({ message }) {
  return partsOf(message, "image").map(
    ({ mimeType, data }) => html`<img class="picture" alt="Attached picture" src="data:${mimeType};base64,${data}" />`,
  );
}

/** @param {{address: Address, file: StoredFile}} props */
function Preview({ address, file }) {
  // A message is stored before its files have arrived, so it is asked for again as the turn goes on.
  /** @type {{value: string[] | null}} */
  const parts = useLoad(async () => parts.value ?? fetchParts(address, file), [file.artifactId], {
    events: ["session.message"],
    when: (event) => event.sessionKey === address.sessionKey && Boolean(event.message.__openclaw.aboutFile),
  });
  const source = parts.value && `data:${file.mimeType};base64,${parts.value.join("")}`;
  return source && html`<img class="picture" alt=${file.fileName} src=${source} />`;
}

/** @param {{file: StoredFile}} props */
function Label({ file }) {
  return html`<${Icon} name="file" /><span class="clip">${file.fileName}</span>
    ${file.sizeBytes > 0 && html`<small>${bytes(file.sizeBytes)}</small>`}`;
}

/** @param {{address: Address, file: StoredFile}} props */
function Download({ address, file }) {
  const { run, isBusy } = useAction(() => save(address, file));
  const hasPreview = PICTURE_TYPES.includes(file.mimeType) && file.sizeBytes <= PREVIEW_MAX_BYTES;
  return html`${hasPreview && html`<${Preview} address=${address} file=${file} />`}
    <button type="button" class="file" aria-label="Download ${file.fileName}" aria-disabled=${isBusy} onClick=${run}>
      <${Label} file=${file} />
    </button>`;
}

/** @param {{message: Message, address?: Address}} props */
export function Files({ message, address }) {
  /** @param {StoredFile} file */
  function shown(file) {
    if (address && file.artifactId) return html`<${Download} address=${address} file=${file} />`;
    const note = message.role === "assistant" && html`<small>sent to the chat</small>`;
    return html`<span class="file"><${Label} file=${file} />${note}</span>`;
  }
  if (!message.attachments) return null;
  return html`<ul class="files" aria-label="Files">${message.attachments.map((file) => html`<li>${shown(file)}</li>`)}</ul>`;
}
