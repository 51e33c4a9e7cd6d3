// A model's reasoning. The gateway streams it and keeps none, so a page has only what it has heard.

import { call, definePart, may } from "../core/store.js";
import { Dialog } from "../ui/dialog.js";
import { html, useLayoutEffect, useRef, useState } from "../ui/html.js";
import { IconButton } from "../ui/icons.js";

/** @import { Address, SessionRow } from "../core/protocol.js" */

const RUNS_KEPT = 50;
const LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive"];

/** @param {Address & {runId?: string}} run */
const nameOf = ({ agentId, sessionKey, runId }) => JSON.stringify([agentId, sessionKey, runId]);

/** The reasoning of each run's latest model call. */
const heard = definePart(({ connection, changed }) => {
  /** @type {Map<string, string>} */
  const texts = new Map();
  connection.on("agent", (event) => {
    if (event.stream !== "thinking") return;
    texts.set(nameOf(event), event.data.text);
    if (texts.size > RUNS_KEPT) texts.delete([...texts.keys()][0]);
    changed();
  });
  return texts;
});

/** @param {{text: string}} props */
function Thoughts({ text }) {
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const element = /** @type {HTMLElement} */ (box.current);
    const shown = element.textContent ?? "";
    // Text is only added where it can be, which keeps a selection.
    if (text.startsWith(shown)) element.append(text.slice(shown.length));
    else element.textContent = text;
  }, [text]);
  return html`<p dir="auto" ref=${box}></p>`;
}

/** @param {{address: Address, runId?: string, isLive?: boolean}} props */
export function Reasoning({ address, runId, isLive = false }) {
  const text = heard.use().get(nameOf({ ...address, runId }));
  if (!text) return null;
  return html`<details class="reasoning" open=${isLive}>
    <summary>Reasoning</summary>
    <${Thoughts} text=${text} />
  </details>`;
}

/** @param {{row: SessionRow, onClose: () => void}} props */
function ThinkingDialog({ row, onClose }) {
  // The fields start from the row as it was. Following it would undo what is being chosen.
  const [level, setLevel] = useState(row.thinkingLevel ?? "");
  const [wasShown] = useState((row.reasoningLevel ?? "off") !== "off");

  /** @param {FormData} fields */
  function save(fields) {
    const isShown = fields.has("shown");
    const reasoning = may("admin") && isShown !== wasShown && { reasoningLevel: isShown ? "stream" : "off" };
    return call("sessions.patch", { agentId: row.agentId, key: row.key, thinkingLevel: level || null, ...reasoning });
  }
  /** @param {import("../ui/html.js").EventOn} event */
  const choose = (event) => setLevel(event.currentTarget.value);

  return html`<${Dialog} title="Thinking" onSubmit=${save} onClose=${onClose}>
    <label>How hard the model thinks
      <select value=${level} onChange=${choose}>
        <option value="">As the agent does</option>
        ${LEVELS.map((one) => html`<option value=${one}>${one}</option>`)}
      </select>
    </label>
    ${may("admin") &&
    html`<label class="option">
      <input type="checkbox" name="shown" defaultChecked=${wasShown} />
      <span>Show the reasoning <small>Everyone who has this thread open sees it. It is gone after a reload.</small></span>
    </label>`}
  <//>`;
}

/** @param {{row: SessionRow}} props */
export function ThinkingButton({ row }) {
  const [isOpen, setOpen] = useState(false);
  if (!may("write") || row.archived) return null;
  return html`<${IconButton} icon="thinking" label="Thinking" onClick=${() => setOpen(true)} />
    ${isOpen && html`<${ThinkingDialog} row=${row} onClose=${() => setOpen(false)} />`}`;
}
