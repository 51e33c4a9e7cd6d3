// A selection as a stretch of text, so that it can be made again when its nodes have been replaced.

/** @typedef {{text: string, start: number, isBackward: boolean}} Selected */

/**
 * @param {Element} box
 * @returns {Selected | null}
 */
export function selectedIn(box) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed) return null;
  const range = selection.getRangeAt(0).cloneRange();
  if (!box.contains(range.startContainer)) return null;
  const isBackward = selection.focusNode === range.startContainer && selection.focusOffset === range.startOffset;
  // A triple click on the last paragraph ends in whatever follows the box.
  if (!box.contains(range.endContainer)) range.setEnd(box, box.childNodes.length);
  const text = range.toString().trimEnd();
  range.collapse(true);
  range.setStart(box, 0);
  return text ? { text, start: range.toString().length, isBackward } : null;
}

/**
 * The text node that holds the character `index` of the box, and the character's place in it.
 * @param {Element} box
 * @param {number} index
 */
function characterAt(box, index) {
  const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  let offset = index;
  let node = /** @type {Text} */ (walker.nextNode());
  while (offset >= node.length) {
    offset -= node.length;
    node = /** @type {Text} */ (walker.nextNode());
  }
  return { node, offset };
}

/**
 * Selects the same words again, where they are nearest to their old place. Markup before them may have come or gone.
 * @param {Element} box
 * @param {Selected} selected
 */
export function reselect(box, { text, start, isBackward }) {
  if (selectedIn(box)?.text === text) return;
  const whole = box.textContent ?? "";
  const places = [whole.lastIndexOf(text, start), whole.indexOf(text, start)].filter((place) => place >= 0);
  if (!places.length) return;
  const [place] = places.sort((a, b) => Math.abs(a - start) - Math.abs(b - start));
  const first = characterAt(box, place);
  const last = characterAt(box, place + text.length - 1);
  if (isBackward) getSelection()?.setBaseAndExtent(last.node, last.offset + 1, first.node, first.offset);
  else getSelection()?.setBaseAndExtent(first.node, first.offset, last.node, last.offset + 1);
}
