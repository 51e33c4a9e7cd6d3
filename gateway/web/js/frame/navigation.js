// The left side: New thread, the threads, and a link to each screen that the token may see.

import { logOut } from "../core/login.js";
import { may } from "../core/store.js";
import { SCREENS } from "../screens.js";
import { Sidebar } from "../sidebar/sidebar.js";
import { html } from "../ui/html.js";
import { Icon, IconButton } from "../ui/icons.js";
import { switchTheme } from "./theme.js";

/** @import { Address } from "../core/protocol.js" */
/** @import { Screen } from "../screens.js" */

/** @param {{screen: Screen, isCurrent: boolean}} props */
function Tab({ screen, isCurrent }) {
  return html`<a href="#/${screen.name}" aria-current=${isCurrent ? "page" : null}>
    <${Icon} name=${screen.name} />${screen.label} ${screen.Badge && html`<${screen.Badge} />`}
  </a>`;
}

/** @param {{screen: Screen | undefined, chat: Address | null}} props */
export function Navigation({ screen, chat }) {
  const tabs = SCREENS.filter((one) => one.label && may(one.scope));
  return html`<nav aria-label="Sessions">
    <div class="brand">
      <img src="app/icon.svg" alt="" />trioclaw
      <span class="tools">
        <${IconButton} icon="theme" label="Switch theme" onClick=${switchTheme} />
        <${IconButton} icon="out" label="Log out" onClick=${logOut} />
      </span>
    </div>
    ${may("write") && html`<a class="button" href="#/new"><${Icon} name="plus" />New thread</a>`}
    ${may("read") && html`<${Sidebar} current=${chat} />`}
    <div class="tabs">
      ${tabs.map((one) => html`<${Tab} key=${one.name} screen=${one} isCurrent=${one === screen} />`)}
    </div>
  </nav>`;
}
