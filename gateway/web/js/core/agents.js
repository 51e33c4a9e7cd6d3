// The gateway's agents.

import { definePart, may } from "./store.js";

/** @import { Agent } from "./protocol.js" */

const agents = definePart(({ connection, changed }) => {
  const part = { list: /** @type {Agent[]} */ ([]) };
  async function load() {
    if (!may("read")) return;
    const found = await connection.call("agents.list").catch(() => null); // The next login asks again.
    part.list = found?.agents ?? part.list;
    changed();
  }
  connection.on("open", load);
  connection.on("tick", load); // No event tells of a config's reload, or of a store that is damaged or restored.
  load();
  return part;
});

export const useAgents = () => agents.use().list;
