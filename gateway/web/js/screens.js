// Every screen. An address that names none shows the first that the token may see.

import { ChatScreen } from "./chat/chat.js";
import { NewThread } from "./compose/new-thread.js";
import { Inbox, InboxBadge } from "./inbox/inbox.js";
import { Sessions } from "./sessions/sessions.js";
import { Jobs } from "./jobs/jobs.js";
import { Usage } from "./usage/usage.js";
import { Channels } from "./channels/channels.js";
import { Runtime } from "./runtime/runtime.js";

/** @import { Scope } from "./core/protocol.js" */

/**
 * @typedef {object} Screen
 * @property {string} name Its address is #/name, and its icon has this name.
 * @property {Scope} scope
 * @property {(props: any) => unknown} View It gets `place`. The chat also gets `address`.
 * @property {string} [label] With one, the navigation links to it.
 * @property {() => unknown} [Badge] Drawn after the label.
 */

/** @type {Screen[]} */
export const SCREENS = [
  { name: "chat", scope: "read", View: ChatScreen },
  { name: "new", scope: "write", View: NewThread },
  { name: "inbox", scope: "approvals", View: Inbox, label: "Inbox", Badge: InboxBadge },
  { name: "sessions", scope: "read", View: Sessions, label: "Sessions" },
  { name: "jobs", scope: "read", View: Jobs, label: "Jobs" },
  { name: "usage", scope: "read", View: Usage, label: "Usage" },
  { name: "channels", scope: "read", View: Channels, label: "Channels" },
  { name: "runtime", scope: "admin", View: Runtime, label: "Runtime" },
];
