// The page of someone who is logged in: the navigation, and the screen that the address names.

import { useSafekeeping } from "../compose/unsent.js";
import { currentPlace } from "../core/place.js";
import { isOpen, may, sessionDefaults } from "../core/store.js";
import { SCREENS } from "../screens.js";
import { Header, menu, setMenu } from "../ui/header.js";
import { html, useLayoutEffect, useRef } from "../ui/html.js";
import { Toast } from "../ui/toast.js";
import { DamageNotice } from "./damage.js";
import { Navigation } from "./navigation.js";

/** @import { Place } from "../core/place.js" */
/** @import { Screen } from "../screens.js" */

/**
 * The session that a chat's address names, or else Home.
 * @param {Place} place
 */
function addressAt({ name, parts: [agentId, sessionKey] }) {
  if (name === "chat" && sessionKey) return { agentId, sessionKey };
  const defaults = sessionDefaults();
  return { agentId: defaults.defaultAgentId, sessionKey: defaults.mainSessionKey };
}

/** @param {{screen: Screen}} props */
function Forbidden({ screen }) {
  return html`<${Header} title=${screen.label ?? "trioclaw"} />
    <p class="notice">This screen needs a token with the ${screen.scope} scope.</p>`;
}

function closeMenuIfWide() {
  if (!document.getElementById("menu")?.offsetParent) setMenu(false);
}

/** The keyboard goes on in the screen, without a walk through the sidebar. */
function focusScreen() {
  const main = document.querySelector("main");
  if (!main?.contains(document.activeElement)) main?.focus();
}

/** Moves the focus into the menu when it opens, and back when it closes. */
function useMenu() {
  const { isOpen } = menu.use();
  const wasOpen = useRef(false);
  useLayoutEffect(() => {
    if (isOpen) document.querySelector("nav")?.querySelector("a")?.focus();
    else if (wasOpen.current) document.getElementById("menu")?.focus();
    wasOpen.current = isOpen;
  }, [isOpen]);
  useLayoutEffect(() => {
    addEventListener("resize", closeMenuIfWide);
    return () => removeEventListener("resize", closeMenuIfWide);
  }, []);
  return isOpen;
}

/** @param {MouseEvent & {target: Element}} event */
function closeMenuOnClick({ target }) {
  if (target.closest("a") || target.matches("aside")) setMenu(false);
}

/** @param {KeyboardEvent} event */
function closeMenuOnEscape({ key }) {
  if (key === "Escape") setMenu(false);
}

export function Shell() {
  useSafekeeping();
  const isMenuOpen = useMenu();
  const place = currentPlace();
  const named = SCREENS.find((one) => one.name === place.name);
  const screen = named ?? SCREENS.find((one) => may(one.scope)) ?? SCREENS[0];
  const address = screen.name === "chat" ? addressAt(place) : null;
  // Another session is another screen, so that nothing of one is ever shown in the next.
  const key = JSON.stringify([screen.name, address]);
  useLayoutEffect(focusScreen, [location.hash]);
  const View = may(screen.scope) ? screen.View : Forbidden;
  return html`<div class="shell ${isMenuOpen ? "menu" : ""}" onKeyDown=${closeMenuOnEscape}>
    <button class="skip" onClick=${focusScreen}>Skip the sidebar</button>
    <aside onClick=${closeMenuOnClick}><${Navigation} screen=${screen} chat=${address} /></aside>
    <main tabindex="-1" inert=${isMenuOpen}>
      ${!isOpen() && html`<p class="offline" role="alert">Reconnecting… What you send is kept.</p>`}
      <${DamageNotice} />
      <${View} key=${key} screen=${screen} place=${place} address=${address} />
    </main>
    <${Toast} />
  </div>`;
}
