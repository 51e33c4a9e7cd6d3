// Changing a tree of nodes in place. What is not touched keeps its selection, focus and scroll position.

/**
 * @param {Text} shown
 * @param {string} text
 */
function patchText(shown, text) {
  const before = shown.data;
  let same = 0;
  while (same < before.length && before[same] === text[same]) same += 1;
  shown.replaceData(same, before.length - same, text.slice(same));
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function patchAttributes(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

/**
 * @param {ChildNode} shown
 * @param {ChildNode} wanted
 */
function patchNode(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown instanceof Text && wanted instanceof Text) {
    patchText(shown, wanted.data);
  } else if (shown instanceof Element && wanted instanceof Element && shown.tagName === wanted.tagName) {
    patchAttributes(shown, wanted);
    patchChildren(shown, wanted);
  } else {
    shown.replaceWith(wanted);
  }
}

/**
 * Makes the children of `shown` equal to those of `wanted`, from which it may take some.
 * @param {Element} shown
 * @param {Node} wanted
 */
export function patchChildren(shown, wanted) {
  const present = [...shown.childNodes];
  const coming = [...wanted.childNodes];
  for (const [index, node] of coming.entries()) {
    if (index < present.length) patchNode(present[index], node);
    else shown.append(node);
  }
  for (const extra of present.slice(coming.length)) extra.remove();
}
