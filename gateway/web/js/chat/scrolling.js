// Follows the end while the reader is there, holds the text still when a page comes in above it, and asks for more
// at either edge.

import { useLayoutEffect, useMemo } from "../ui/html.js";

/** @import { Conversation } from "./conversation.js" */

const AT_END_PX = 50;
const NEAR_EDGE_PX = 200;

class Scrolling {
  /** @type {{current: HTMLElement | null}} */
  pane = { current: null };

  #chat;
  #hasShownHit = false;
  #lastTop = 0;
  /** @type {{element: HTMLElement, top: number} | null} The first message, and where it was at the last drawing. */
  #anchor = null;
  /** @type {unknown} */
  #stretch = null;
  #commandCount = 0;

  /** @param {Conversation} chat */
  constructor(chat) {
    this.#chat = chat;
    this.isFollowing = !chat.hit;
  }

  follow = () => {
    this.isFollowing = true;
    this.place();
  };

  /** Call it whenever the content, or the room for it, has changed. */
  place = () => {
    const pane = this.pane.current;
    if (!pane) return;
    const match = !this.#hasShownHit && pane.querySelector(".match");
    // After a reset or a resume, the place in the old transcript means nothing.
    const isNewStretch = this.#stretch !== this.#chat.stretch;
    const awaitsHit = this.#chat.hit && !this.#hasShownHit;
    if (isNewStretch && !awaitsHit) this.isFollowing = true;
    this.#stretch = this.#chat.stretch;
    const commands = pane.querySelectorAll(".command");
    const hasNewCommand = !isNewStretch && commands.length > this.#commandCount;
    this.#commandCount = commands.length;

    if (match) {
      match.scrollIntoView({ block: "center" });
      this.#hasShownHit = true;
    } else if (this.isFollowing) {
      pane.scrollTop = pane.scrollHeight;
      if (hasNewCommand) this.#keepInView(pane, commands[commands.length - 1]);
    } else if (this.#anchor?.element.isConnected && this.#anchor.element.offsetTop !== this.#anchor.top) {
      pane.scrollTop += this.#anchor.element.offsetTop - this.#anchor.top;
    }
    const element = pane.querySelector("article");
    this.#anchor = element && { element, top: element.offsetTop };
    if (this.isFollowing) this.#lastTop = pane.scrollTop;
  };

  /**
   * A long result, or a long queue below it, would push a command's beginning out of view.
   * @param {HTMLElement} pane
   * @param {Element} command
   */
  #keepInView(pane, command) {
    if (command.getBoundingClientRect().top >= pane.getBoundingClientRect().top) return;
    command.scrollIntoView({ block: "start" });
    this.isFollowing = false;
  }

  onScroll = () => {
    const pane = this.pane.current;
    if (!pane) return;
    const below = pane.scrollHeight - pane.scrollTop - pane.clientHeight;
    // The end may move away before this event comes, so only scrolling up stops the following.
    if (below < AT_END_PX) this.isFollowing = this.#chat.isLive;
    else if (pane.scrollTop < this.#lastTop) this.isFollowing = false;
    this.#lastTop = pane.scrollTop;

    if (pane.scrollTop < NEAR_EDGE_PX && this.#chat.hasOlder) this.#chat.loadMore("older");
    if (below < NEAR_EDGE_PX && this.#chat.hasNewer) this.#chat.loadMore("newer");
  };
}

/** @param {Conversation} chat */
export function useScrolling(chat) {
  const scrolling = useMemo(() => new Scrolling(chat), [chat]);
  useLayoutEffect(scrolling.place);
  useLayoutEffect(() => {
    const pane = /** @type {HTMLElement} */ (scrolling.pane.current);
    const observer = new ResizeObserver(scrolling.place);
    for (const box of [pane, ...pane.children]) observer.observe(box);
    return () => observer.disconnect();
  }, [scrolling]);
  return scrolling;
}
