// A model's Markdown as nodes. Raw HTML in it is shown as text, an image becomes a link, and the result is still
// sanitised.

import { Marked } from "../../vendor/marked.js";
import DOMPurify from "../../vendor/purify.js";

/** @param {string} text */
const escaped = (text) => text.replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);

// A tokenizer that returns nothing leaves its text as text. One that returns false lets the usual one run.
const tokenizer = {
  html() {},
  tag() {},
  def() {}, // A line such as "[1]: https://example.com" would vanish.
  /** @param {string} source */
  del: (source) => (source.startsWith("~~") ? false : undefined), // One tilde means "about".
};

const renderer = {
  /** @param {{href: string, text: string}} token */
  image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(text || "image")}</a>`,
  /** @param {{checked: boolean}} token */
  checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  /** @param {{text: string, lang?: string}} token */
  code: ({ text, lang = "" }) => `<pre data-language="${escaped(lang)}"><code>${escaped(text)}</code></pre>`,
};

const parser = new Marked({ breaks: true, tokenizer, renderer });

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

/**
 * @param {string} tag
 * @param {object} properties
 */
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

/**
 * Puts a bar above the code, so that Copy covers none of it.
 * @param {HTMLElement} block
 */
function frame(block) {
  const bar = element("div", { className: "code-bar" });
  bar.dataset.language = block.dataset.language;
  bar.append(element("button", { type: "button", className: "copy", textContent: "Copy" }));
  const box = element("div", { className: "code" });
  block.replaceWith(box);
  box.append(bar, block);
}

/** @param {string} text */
function parsed(text) {
  try {
    return DOMPurify.sanitize(parser.parse(text), ALLOWED);
  } catch {
    const plain = new DocumentFragment(); // It is nested too deeply for the parser.
    plain.append(text);
    return plain;
  }
}

/** @param {string} text */
export function nodesOf(text) {
  const fragment = parsed(text);
  for (const link of fragment.querySelectorAll("a")) {
    if (link.href) Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const wide of fragment.querySelectorAll("pre, table")) {
    wide.setAttribute("tabindex", "0"); // So that the keyboard can scroll it.
  }
  fragment.querySelectorAll("pre").forEach(frame);
  return fragment;
}
