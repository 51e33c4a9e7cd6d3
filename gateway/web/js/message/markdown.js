// @ts-nocheck
// A model's Markdown. Raw HTML in it is shown as text, an image becomes a link, and the result is still sanitised.

import { Marked } from "../../vendor/marked.js";
import DOMPurify from "../../vendor/purify.js";
import { html, useLayoutEffect, useRef } from "../ui/html.js";
import { complain, toast } from "../ui/toast.js";

const escaped = (text) => text.replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);

const parser = new Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(text || "image")}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

function rendered(text) {
  const fragment = DOMPurify.sanitize(parser.parse(text), ALLOWED);
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const block of fragment.querySelectorAll("pre")) {
    const code = block.textContent;
    const onclick = () => navigator.clipboard?.writeText(code).then(() => toast("Copied."), complain);
    block.prepend(Object.assign(document.createElement("button"), { textContent: "Copy", className: "copy", onclick }));
  }
  return fragment;
}

export function Markdown({ text }) {
  const box = useRef();
  useLayoutEffect(() => {
    try {
      box.current.replaceChildren(rendered(text));
    } catch {
      box.current.textContent = text; // Nested too deeply for the parser.
    }
  }, [text]);
  return html`<div class="markdown" dir="auto" ref=${box}></div>`;
}
