// The Jobs screen: #/jobs is the list, and #/jobs/<agent>/<id> is one job.

import { html } from "../ui/html.js";
import { JobDetail } from "./detail.js";
import { JobList } from "./list.js";

/** @import { Place } from "../core/place.js" */

/** @param {{place: Place}} props */
export function Jobs({ place }) {
  const [agentId, id] = place.parts;
  if (!id) return html`<${JobList} />`;
  return html`<${JobDetail} key="${agentId}/${id}" agentId=${agentId} id=${id} />`;
}
