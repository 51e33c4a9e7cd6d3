import { toast } from "../ui/toast.js";

/**
 * `navigator.clipboard` exists only on HTTPS and localhost, and a gateway is often reached by its address.
 * @param {string} text
 */
function copyByCommand(text) {
  /** @param {ClipboardEvent} event */
  function supply(event) {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return isCopied;
}

/** @param {string} text */
export async function copy(text) {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    isCopied = copyByCommand(text);
  }
  toast(isCopied ? "Copied." : "The browser does not allow copying. Select the text instead.");
}
