// Pictures and files that go with a message.

import { bytes } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Icon, IconButton } from "../ui/icons.js";

/** @import { Attachment } from "../core/protocol.js" */

export const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXT_MAX_CHARS = 1 << 20;
const FILES_MAX = 100;
const TOTAL_MAX_BYTES = 16 << 20;

/** @param {Attachment} attachment */
function sizeOf({ content }) {
  const padding = content.slice(-2).split("=").length - 1;
  return (content.length / 4) * 3 - padding;
}

/**
 * Throws if one message cannot hold all of these.
 * @param {Attachment[]} attached
 * @param {File[]} files
 */
export function checkRoom(attached, files = []) {
  const sizes = [...attached.map(sizeOf), ...files.map((file) => file.size)];
  const total = sizes.reduce((sum, size) => sum + size, 0);
  if (sizes.length > FILES_MAX) throw new Error(`A message holds ${FILES_MAX} files at most. Send them in parts.`);
  if (total > TOTAL_MAX_BYTES) {
    throw new Error(`A message holds 16 MB of pictures and files, and these come to ${bytes(total)}. Attach less.`);
  }
}

/**
 * Throws if the gateway would refuse the message for its size.
 * @param {string} text
 * @param {Attachment[]} attached
 */
export function checkSize(text, attached) {
  if (text.length > TEXT_MAX_CHARS) throw new Error("That message is too long. Send it in parts.");
  checkRoom(attached);
}

/**
 * @param {File} file
 * @returns {Promise<Attachment>}
 */
export function readAttachment(file) {
  if (!file.size) return Promise.reject(new Error(`${file.name} is empty, or a folder. Attach a file with content.`));
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => {
      const content = String(reader.result).split(";base64,")[1] ?? "";
      resolve({ mimeType: file.type || "application/octet-stream", fileName: file.name, content });
    };
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}. Attach a file, not a folder.`));
    reader.readAsDataURL(file);
  });
}

/** @param {{attachment: Attachment}} props */
function Preview({ attachment }) {
  const { mimeType, content, fileName } = attachment;
  if (PICTURE_TYPES.includes(mimeType)) {
    return html`<img alt="Attached picture" title=${fileName} src="data:${mimeType};base64,${content}" />`;
  }
  return html`<${Icon} name="file" /><span class="clip">${fileName}</span><small>${bytes(sizeOf(attachment))}</small>`;
}

/** @param {{attachments: Attachment[], onRemove?: (attachment: Attachment) => void}} props */
export function Attached({ attachments, onRemove }) {
  if (!attachments.length) return null;
  return html`<ul class="pictures" aria-label="Attachments">
    ${attachments.map((one) => html`<li key=${one}>
      <${Preview} attachment=${one} />
      ${onRemove && html`<${IconButton} icon="close" label="Remove ${one.fileName}" onClick=${() => onRemove(one)} />`}
    </li>`)}
  </ul>`;
}
